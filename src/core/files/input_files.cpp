#include "core/files/input_files.hpp"

#include <utility>

#include "core/text.hpp"

namespace opweld {
namespace {

thread_local std::set<Path>* collected_inputs = nullptr;

}  // namespace

InputFiles::InputFiles() {
  if (collected_inputs == nullptr) collected_inputs = &paths_;
}

InputFiles::~InputFiles() {
  if (collected_inputs == &paths_) collected_inputs = nullptr;
}

std::set<Path> InputFiles::all() {
  return collected_inputs != nullptr ? *collected_inputs : std::set<Path>();
}

void InputFiles::add(const Path& path) {
  std::error_code ignored;
  if (collected_inputs != nullptr && !path.empty())
    collected_inputs->insert(absolute(path, ignored));
}

void InputFiles::add(const Tensors& tensors) {
  const Path* last = nullptr;
  for (const auto& [name, tensor] : tensors) {
    const Path* file = file_of(tensor.buffer());
    if (file != nullptr && std::exchange(last, file) != file) add(*file);
  }
}

void InputFiles::refuse_as_output(const Path& output) {
  for (const Path& input : all()) {
    if (std::error_code ignored; !equivalent(input, output, ignored)) continue;
    fail("cannot write {}: it is the input {} too; give another name", output, input);
  }
}

}  // namespace opweld

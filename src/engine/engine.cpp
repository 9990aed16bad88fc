#include "opweld/engine.hpp"

#include <array>
#include <fstream>

#include "core/files/input_files.hpp"
#include "core/files/new_file.hpp"
#include "core/text.hpp"
#include "engine/execution_pool.hpp"
#include "engine/loaded_engine.hpp"

namespace opweld {
namespace {

constexpr std::array<std::string_view, 6> precision_names{"fp32", "fp16", "bf16",
                                                          "int8", "fp8",  "auto"};

bool holds_engine(const Path& path) {
  std::string start(8, '\0');
  std::error_code ignored;
  if (is_regular_file(path, ignored)) std::ifstream(path).read(start.data(), std::ssize(start));
  return is_engine_file(start);
}

}  // namespace

std::string to_string(Precision precision) {
  return std::string(precision_names.at(static_cast<std::size_t>(precision)));
}

Precision parse_precision(std::string_view name) {
  for (std::size_t i = 0; i < precision_names.size(); ++i) {
    if (name == precision_names[i]) return static_cast<Precision>(i);
  }
  fail("{} is not a supported precision; use {}", name, join(precision_names));
}

std::string to_string(Backend backend) {
  return backend == Backend::native ? "native" : "tensorrt";
}

Backend parse_backend(std::string_view name) {
  for (const Backend backend : {Backend::native, Backend::tensorrt}) {
    if (name == to_string(backend)) return backend;
  }
  fail("{} is not a backend; use native or tensorrt", name);
}

Engine::Engine(std::shared_ptr<const LoadedEngine> loaded)
    : state_(std::move(loaded)), pool_(std::make_shared<ExecutionPool>()) {}

const std::vector<TensorSpec>& Engine::inputs() const { return state_->inputs; }
const std::vector<TensorSpec>& Engine::outputs() const { return state_->outputs; }
Device Engine::device() const { return state_->device; }
Precision Engine::precision() const { return state_->file.recipe.precision; }
std::vector<LayerPrecision> Engine::kept() const {
  return {state_->file.recipe.kept.begin(), state_->file.recipe.kept.end()};
}
Backend Engine::backend() const { return state_->file.recipe.backend; }
const std::string& Engine::key() const { return state_->file.recipe.key; }
bool Engine::was_built() const { return state_->was_built; }
const std::string& Engine::capture_obstacle() const { return state_->capture_obstacle; }
Execution Engine::execution() const { return from_state<Execution>(state_); }

void Engine::save(const Path& path) const {
  const InputFiles inputs;
  for (const Path& source : state_->sources) InputFiles::add(source);
  // The engine holds the graph and the weights of any engine file that it came from.
  NewFile file(path, holds_engine(path) ? NewFile::Inputs::replace : NewFile::Inputs::protect);
  write_sealed([&](std::string_view bytes) { file.write(bytes); },
               [&](const Sink& sink) { sink(text_of(state_->file.content)); });
  file.commit();
  if (device().is_cuda()) release_pages(state_->file.content);
}

Tensors Engine::run(const Tensors& inputs, const RunOptions& options) const {
  return pool_->run(*this, inputs, options);
}

std::string to_string(const Engine& engine) { return describe_steps(state_of(engine).plan()); }

}  // namespace opweld

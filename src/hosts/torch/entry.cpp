// What makes a pack a library of PyTorch operators. Only a pack links this file.
#include <algorithm>
#include <deque>

#include "core/text.hpp"
#include "hosts/hosted.hpp"
#include "hosts/torch/kernel.hpp"
#include "hosts/torch/schema.hpp"
#include "opweld/pack_abi.h"

namespace opweld::torch {
namespace {

// The PyTorch version whose stack conventions the kernels follow: 2.10.
constexpr std::uint64_t stack_version = (2ULL << 56U) | (10ULL << 48U);
constexpr std::size_t max_kernels = 256;

std::deque<Kernel>& kernels() {
  // Never destroyed, because PyTorch keeps the operators until the process ends.
  static auto& all = *new std::deque<Kernel>;
  return all;
}

[[gnu::noinline]] void dispatch(std::size_t index, StackValue* stack) {
  std::string failure;
  try {
    return kernels()[index].call(stack);
  } catch (const std::exception& error) {
    failure = error.what();
  }
  Shim::get().raise_unless(false, "opweld", "a pack", 0, failure.c_str());
}

// A boxed kernel gets no pointer to any state, so each operator needs a function of its own.
template <std::size_t... Index>
constexpr std::array<BoxedKernel, sizeof...(Index)> trampolines(std::index_sequence<Index...>) {
  return {[](StackValue* stack, std::uint64_t, std::uint64_t) { dispatch(Index, stack); }...};
}

void implement(Handle library, const std::string& name, const Operator& op) {
  static constexpr auto all = trampolines(std::make_index_sequence<max_kernels>());
  const Shim& shim = Shim::get();
  const BoxedKernel kernel = all.at(kernels().size());
  kernels().emplace_back(op);
  Shim::check(shim.implement_for_version != nullptr
                  ? shim.implement_for_version(library, name.c_str(), kernel, stack_version)
                  : shim.implement(library, name.c_str(), kernel),
              "take its kernel");
}

// PyTorch keeps the libraries for as long as the process runs.
void register_all() {
  const Shim& shim = Shim::get();
  const std::vector<HostedOperator>& operators = hosted_operators();
  if (operators.empty()) return;
  const char* space = operators[0].space.c_str();
  Handle definitions = nullptr;
  Handle implementations = nullptr;
  Shim::check(
      shim.open_definitions(space, "a pack", 0, &definitions) |
          shim.open_kernels(space, "CompositeExplicitAutograd", "a pack", 0, &implementations),
      "open the pack's namespace");
  for (const HostedOperator& hosted : operators) {
    const bool is_newest =
        std::none_of(operators.begin(), operators.end(), [&](const HostedOperator& other) {
          return other.name == hosted.name && other.op.version() > hosted.op.version();
        });
    about(hosted.op.name(), [&] {
      Shim::check(shim.define(definitions, schema_text(hosted.schema(), is_newest).c_str()),
                  "define it; the name may be taken");
      // For the others, `opweld.torch.register` adds a kernel in Python.
      if (kernels().size() < max_kernels &&
          (shim.list_size != nullptr || !has_sequences(hosted.schema()))) {
        implement(implementations, name_of(hosted.schema(), is_newest), hosted.op);
      }
    });
  }
}

}  // namespace
}  // namespace opweld::torch

extern "C" __attribute__((visibility("default"))) const char* opweld_register_torch() {
  static std::mutex mutex;
  static std::string failure;
  static bool is_done = false;
  const std::lock_guard lock(mutex);
  try {
    if (!is_done) opweld::torch::register_all();
    is_done = true;
    return nullptr;
  } catch (const std::exception& error) {
    if (failure != error.what()) failure = error.what();
    return failure.c_str();
  }
}

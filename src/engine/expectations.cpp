// Checking an engine against the inputs and outputs that its caller declared.
#include <algorithm>

#include "core/text.hpp"
#include "engine/open.hpp"

namespace opweld {
namespace {

template <class Tensors>
auto find_named(const Tensors& tensors, const std::string& name) {
  return std::find_if(tensors.begin(), tensors.end(),
                      [&](const auto& tensor) { return tensor.name == name; });
}

void check_tensor(const char* side, const TensorSpec& spec, const ExpectedTensor& expected,
                  std::vector<std::string>& problems) {
  const auto report = [&](const std::string& field, const auto& found, const auto& wanted) {
    problems.push_back(
        formatted("{} {}: {}: found {}, expected {}", side, spec.name, field, found, wanted));
  };
  std::vector<DType> types{spec.dtype};
  types.insert(types.end(), spec.also.begin(), spec.also.end());
  if (expected.dtype && std::count(types.begin(), types.end(), *expected.dtype) == 0) {
    report("dtype", join(types, " or "), *expected.dtype);
  }
  if (!expected.shape) return;
  const Extents& shape = *expected.shape;
  const auto& [min, opt, max] = spec.range;
  if (shape.size() != min.size()) return report("rank", min.size(), shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1 || (shape[axis] >= min[axis] && shape[axis] <= max[axis])) continue;
    report(formatted("axis {}", axis),
           min[axis] == max[axis] ? std::to_string(min[axis])
                                  : formatted("{} to {}", min[axis], max[axis]),
           shape[axis]);
  }
}

void check_side(const char* side, const std::vector<TensorSpec>& specs,
                const std::vector<ExpectedTensor>& all_expected,
                std::vector<std::string>& problems) {
  for (const ExpectedTensor& expected : all_expected) {
    if (const auto spec = find_named(specs, expected.name); spec != specs.end()) {
      check_tensor(side, *spec, expected, problems);
    } else {
      problems.push_back(
          formatted("{0} {1}: name: found {2}, expected {1}", side, expected.name,
                    specs.empty() ? "none" : join(specs, " and ", &TensorSpec::name)));
    }
  }
}

}  // namespace

void check_expectations(const Engine& engine, const EngineOptions& options) {
  std::vector<std::string> problems;
  check_side("input", engine.inputs(), options.inputs, problems);
  check_side("output", engine.outputs(), options.outputs, problems);
  for (const TensorSpec& spec : engine.inputs()) {
    if (options.inputs.empty() || spec.optional ||
        find_named(options.inputs, spec.name) != options.inputs.end()) {
      continue;
    }
    problems.push_back(formatted("input {}: presence: found required, expected absent", spec.name));
  }
  if (!problems.empty()) fail("the engine is not as expected: {}", join(problems, "; "));
}

}  // namespace opweld

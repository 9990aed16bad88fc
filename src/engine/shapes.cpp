#include "engine/shapes.hpp"

#include <algorithm>
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// The input before `index`, or that one at an earlier axis, that has set this extent.
const Port* setter_of(const LoadedEngine& engine, std::size_t index, std::size_t axis) {
  const std::vector<Port>& inputs = engine.plan().inputs;
  const auto first = engine.first_axes.find(inputs[index].extents()[axis]);
  const bool is_set = first != engine.first_axes.end() && first->second < std::pair(index, axis);
  return is_set ? &inputs[first->second.first] : nullptr;
}

[[noreturn]] void refuse_name(const char* what, std::string_view name,
                              const std::vector<Port>& ports) {
  fail("the engine has no {} {}; it has {}", what, name, join(ports, ", ", &Port::name));
}

}  // namespace

void bind_shapes(const LoadedEngine& engine, const GivenShapes& shapes, Bindings& bindings) {
  const Plan& plan = engine.plan();
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Port& port = plan.inputs[i];
    if (!shapes[i]) {
      if (port.fill) continue;
      fail("the input {} is missing; it is {}", port.name, port.operand);
    }
    const Extents& given = *shapes[i];
    const Shape& wanted = port.extents();
    if (given.size() != wanted.size()) {
      fail("{} is {}, but the engine takes {}", port.name, given, wanted);
    }
    for (std::size_t axis = 0; axis < given.size(); ++axis) {
      const Dim& extent = wanted[axis];
      const Port* setter = extent.is_constant() ? nullptr : setter_of(engine, i, axis);
      if (setter == nullptr && (given[axis] < extent.min() || given[axis] > extent.max())) {
        const ShapeRange& range = engine.inputs[i].range;
        fail(
            "{} is {}, outside the engine's range of {} to {}; build it with a range in "
            "EngineOptions::shapes that holds this shape",
            port.name, given, range.min, range.max);
      }
      if (setter == nullptr && !symbol_name(extent).empty()) {
        bindings.set(symbol_name(extent), given[axis]);
      }
      if (extent.evaluate(bindings) == given[axis]) continue;
      fail("{} is {}, but must be {}, and {} is {}{}", port.name, given, wanted, extent,
           extent.evaluate(bindings), setter != nullptr ? " in " + setter->name : "");
    }
  }
  if (engine.bind_outputs) engine.bind_outputs(shapes, bindings);
  plan.schedule.check_constraints(bindings);
}

std::size_t type_index(const Port& port, const Tensor& tensor) {
  if (tensor.dtype() == port.operand.dtype) return 0;
  for (std::size_t i = 0; i < port.alternatives.size(); ++i) {
    if (port.alternatives[i].dtype == tensor.dtype()) return i + 1;
  }
  fail("{} must be {}{}{}, but is {}", port.name, port.operand.dtype,
       port.alternatives.empty() ? "" : " or ",
       join(port.alternatives, " or ", &Port::Alternative::dtype), tensor);
}

std::size_t input_index(const LoadedEngine& engine, std::string_view name) {
  const auto found = engine.port_positions.find(name);
  if (found == engine.port_positions.end() || found->second >= engine.inputs.size())
    refuse_name("input", name, engine.plan().inputs);
  return found->second;
}

std::size_t output_index(const LoadedEngine& engine, std::string_view name) {
  const auto found = engine.port_positions.find(name);
  if (found != engine.port_positions.end() && found->second >= engine.inputs.size())
    return found->second - engine.inputs.size();
  // It may be an input too.
  const auto own = std::ranges::find(engine.outputs, name, &TensorSpec::name);
  if (own == engine.outputs.end()) refuse_name("output", name, engine.plan().outputs);
  return own - engine.outputs.begin();
}

}  // namespace opweld

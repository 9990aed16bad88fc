#include "engine/shapes.hpp"

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Whether an input before `index`, or an earlier axis of it, has set this symbol.
const Port* setter_of(const Plan& plan, const GivenShapes& shapes, std::size_t index,
                      std::size_t axis) {
  const Dim& symbol = plan.inputs[index].extents()[axis];
  for (std::size_t i = 0; i <= index; ++i) {
    const Shape& extents = plan.inputs[i].extents();
    for (std::size_t j = 0; shapes[i] && j < (i == index ? axis : extents.size()); ++j) {
      if (identical(extents[j], symbol)) return &plan.inputs[i];
    }
  }
  return nullptr;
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
      const Port* setter = extent.is_constant() ? nullptr : setter_of(plan, shapes, i, axis);
      if (setter == nullptr && (given[axis] < extent.min() || given[axis] > extent.max())) {
        const ShapeRange& range = engine.inputs[i].range;
        fail(
            "{} is {}, outside the engine's range of {} to {}; build it with a range that holds "
            "this shape",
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

std::size_t port_index(const std::vector<Port>& ports, std::string_view name, const char* what) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].name == name) return i;
  }
  fail("the engine has no {} {}; it has {}", what, name, join(ports, ", ", &Port::name));
}

}  // namespace opweld

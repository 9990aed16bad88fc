#include "codegen/cpu/index_program.hpp"

#include "codegen/indices.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// With a symbol that is named after its slot in place of each variable.
Dim with_slots(const Dim& dim, const std::function<int(const Dim&)>& slot_of) {
  if (dim.is_constant()) return dim;
  if (!varies(dim) || !symbol_name(dim).empty()) {
    return Dim::symbol(std::to_string(slot_of(dim)), dim.min(), dim.max());
  }
  Shape operands;
  for (const Dim& operand : DimNode::of(dim)->operands)
    operands.push_back(with_slots(operand, slot_of));
  return DimNode::of(dim)->rebuild(operands);
}

// The index of an element that is not read may be anything, so nothing here may trap.
void compute_integers(DimLowering::Operation operation, std::int64_t* to, Integers a, Integers b,
                      std::int64_t count) {
  const auto each = [&](auto function) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = function(a[i], b[i]);
  };
  using Signed = std::int64_t;
  using Wrapping = std::uint64_t;
  switch (operation) {
    using enum DimLowering::Operation;
    case add: return each(std::plus<Wrapping>());
    case subtract: return each(std::minus<Wrapping>());
    case multiply: return each(std::multiplies<Wrapping>());
    case floor_divide:
      return each([](Signed x, Signed y) {
        return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
      });
    case min: return each([](Signed x, Signed y) { return std::min(x, y); });
    case max: return each([](Signed x, Signed y) { return std::max(x, y); });
    case equal: return each(std::equal_to<>());
    case less: return each(std::less<>());
  }
}

}  // namespace

IndexProgram::IndexProgram(const Shape& dims, const std::function<int(const Dim&)>& slot_of) {
  for (const Dim& dim : dims) results_.push_back(lower(with_slots(dim, slot_of)));
}

int IndexProgram::add_step(const Step& step) {
  steps_.push_back(step);
  return static_cast<int>(steps_.size()) - 1;
}

int IndexProgram::constant(std::int64_t value) { return add_step({Step::Kind::constant, value}); }

int IndexProgram::symbol(std::string_view name) {
  return add_step({Step::Kind::variable, parse_integer(name).value()});
}

int IndexProgram::apply(Operation operation, int a, int b) {
  return add_step({Step::Kind::operation, 0, operation, a, b});
}

std::span<const Integers> IndexProgram::run(const Integers* variables, std::int64_t count) const {
  struct Memory {
    std::vector<Integers> values;
    std::vector<std::int64_t> singles;
    std::vector<Block> blocks;
  };
  thread_local Memory memory;
  auto& [values, singles, blocks] = memory;
  if (values.size() < steps_.size() + results_.size())
    values.resize(steps_.size() + results_.size());
  if (singles.size() < steps_.size()) {
    singles.resize(steps_.size());
    blocks.resize(steps_.size());
  }
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (step.kind != Step::Kind::operation) {
      values[i] =
          step.kind == Step::Kind::constant ? Integers{&step.number} : variables[step.number];
      continue;
    }
    const bool is_single = values[step.a].step == 0 && values[step.b].step == 0;
    std::int64_t* to = is_single ? &singles[i] : blocks[i].integers();
    compute_integers(step.operation, to, values[step.a], values[step.b], is_single ? 1 : count);
    values[i] = {to, is_single ? 0 : 1};
  }
  for (std::size_t i = 0; i < results_.size(); ++i) values[steps_.size() + i] = values[results_[i]];
  return std::span(values).subspan(steps_.size(), results_.size());
}

}  // namespace opweld

#include "core/dim/dim_lowering.hpp"

#include "core/dim/dim_node.hpp"

namespace opweld {

int DimLowering::lower(const Dim& dim) {
  if (const auto known = written_.find(dim); known != written_.end()) return known->second;
  const int index = write(dim);
  return written_[dim] = index;
}

int DimLowering::fold(Operation operation, const Shape& operands) {
  int result = lower(operands.at(0));
  for (std::size_t i = 1; i < operands.size(); ++i) {
    result = apply(operation, result, lower(operands[i]));
  }
  return result;
}

// 1 takes the place of 0, which an arm that is not chosen may divide by.
int DimLowering::divisor(const Dim& dim) {
  const int value = lower(dim);
  if (dim.min() > 0 || dim.max() < 0) return value;
  return apply(Operation::add, value, apply(Operation::equal, value, lower(0)));
}

int DimLowering::write(const Dim& dim) {
  using enum Operation;
  using Kind = DimNode::Kind;
  if (dim.is_constant()) return constant(dim.value());
  if (const std::optional<int> index = given(dim)) return *index;
  const DimNode& node = *DimNode::of(dim);
  const Shape& parts = node.operands;
  if (node.kind == Kind::symbol) return symbol(node.name);
  if (node.kind == Kind::product) return fold(multiply, parts);
  if (node.kind == Kind::min) return fold(min, parts);
  if (node.kind == Kind::max) return fold(max, parts);
  if (node.kind == Kind::is_negative) return fold(less, {parts[0], 0});
  if (node.kind == Kind::is_zero) return fold(equal, {parts[0], 0});
  if (node.kind == Kind::sum) {
    std::optional<int> sum =
        node.constant != 0 ? std::optional(lower(node.constant)) : std::nullopt;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const int term = node.coefficients[i] == 1 ? lower(parts[i])
                                                 : fold(multiply, {parts[i], node.coefficients[i]});
      sum = sum ? apply(add, *sum, term) : term;
    }
    return sum.value();
  }
  const int first = lower(parts[0]);
  if (node.kind == Kind::select) {
    const int gain = fold(subtract, {parts[1], parts[2]});
    const int chosen = apply(multiply, first, gain);
    return apply(add, lower(parts[2]), chosen);
  }
  const int by = divisor(parts[1]);
  if (node.kind == Kind::floor_div) return apply(floor_divide, first, by);
  if (node.kind == Kind::mod) {
    return apply(subtract, first, apply(multiply, apply(floor_divide, first, by), by));
  }
  const int zero = lower(0);
  return apply(subtract, zero, apply(floor_divide, apply(subtract, zero, first), by));
}

}  // namespace opweld

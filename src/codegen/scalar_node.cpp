#include "codegen/scalar_node.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include <cmath>
#include "codegen/formula_builder.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Strength = ScalarNode::Strength;

constexpr int max_depth = 1000;

int sort_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

bool is_unsigned(DType dtype) { return dtype >= u8 && dtype <= u64; }

// The smallest type that holds both.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  if (sort_of(a) != sort_of(b)) return sort_of(a) > sort_of(b) ? a : b;
  if (size_of(a) > size_of(b)) std::swap(a, b);
  if (is_float(a)) return size_of(a) < size_of(b) ? b : size_of(a) == 1 ? f16 : f32;
  if (is_unsigned(a) == is_unsigned(b) || (is_unsigned(a) && size_of(a) < size_of(b))) return b;
  if (size_of(b) == 8) fail("no integer type holds both {} and {}; cast one", a, b);
  return size_of(b) == 1 ? i16 : size_of(b) == 2 ? i32 : i64;
}

class Linearizer {
 public:
  int add(const Scalar& scalar) {
    const ScalarNode& node = ScalarNode::of(scalar);
    if (const auto seen = by_node_.find(&node); seen != by_node_.end()) return seen->second;
    Instruction instruction = node.instruction;
    for (const Scalar& operand : node.operands) instruction.operands.push_back(add(operand));
    return by_node_[&node] = builder.add(std::move(instruction));
  }

  FormulaBuilder builder;

 private:
  std::map<const ScalarNode*, int> by_node_;
};

}  // namespace

Scalar ScalarNode::make(ScalarNode node) {
  for (const Scalar& operand : node.operands) {
    node.depth = std::max(node.depth, of(operand).depth + 1);
  }
  if (node.depth > max_depth) fail("a formula is nested over {} deep", max_depth);
  return Scalar(std::make_shared<const ScalarNode>(std::move(node)));
}

Scalar ScalarNode::input(int position, DType dtype, bool has_axes) {
  return make({{Opcode::input, compute_type(dtype), {}, position},
               {},
               dtype,
               has_axes ? Strength::tensor : Strength::rank_zero});
}

Scalar ScalarNode::attribute(std::size_t position, DType dtype) {
  return make({{Opcode::scalar, dtype, {}, static_cast<std::int64_t>(position)},
               {},
               dtype,
               Strength::number});
}

Scalar Scalar::literal(const Attribute& value) {
  Instruction instruction{Opcode::constant, value.dtype};
  if (is_float(value.dtype)) {
    instruction.real = value.as<double>();
  } else {
    instruction.integer = value.as<std::int64_t>();
  }
  return ScalarNode::make({instruction, {}, value.dtype, Strength::number});
}

std::int64_t constant_bits(const Instruction& constant) {
  return is_float(constant.dtype) ? std::bit_cast<std::int64_t>(constant.real) : constant.integer;
}

Instruction identity_of(const Instruction& reduction) {
  Instruction identity{Opcode::constant, reduction.dtype};
  if (reduction.opcode == Opcode::reduce_sum) return identity;
  if (reduction.opcode == Opcode::reduce_product)
    return {Opcode::constant, reduction.dtype, {}, 1, 1};
  const bool is_max = reduction.opcode == Opcode::reduce_max;
  identity.real = is_max ? -HUGE_VAL : HUGE_VAL;
  with_type(reduction.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      identity.integer = static_cast<std::int64_t>(is_max ? std::numeric_limits<T>::min()
                                                          : std::numeric_limits<T>::max());
    }
  });
  return identity;
}

Shape scalar_bits(const Formula& formula, const Request& request) {
  Shape bits;
  for (const Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::scalar) continue;
    bits.push_back(request.binds_scalars ? Dim::symbol(scalar_symbol(step.integer),
                                                       std::numeric_limits<std::int64_t>::min())
                                         : Dim(bits_of(request.attributes.at(step.integer).value)));
  }
  return bits;
}

Formula with_constants(Formula formula, const Request& request) {
  for (Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::scalar) continue;
    const std::int64_t bits = bits_of(request.attributes.at(step.integer).value);
    step = is_float(step.dtype)
               ? Instruction{Opcode::constant, f64, {}, 0, std::bit_cast<double>(bits)}
               : Instruction{Opcode::constant, i64, {}, bits};
  }
  return formula;
}

DType Scalar::dtype() const {
  return node_->strength == Strength::number && node_->dtype == f64 ? f32 : node_->dtype;
}

DType promoted_type(const std::vector<Scalar>& scalars) {
  std::optional<DType> result;
  for (const Strength strength : {Strength::tensor, Strength::rank_zero, Strength::number}) {
    std::optional<DType> level;
    for (const Scalar& scalar : scalars) {
      if (ScalarNode::of(scalar).strength != strength) continue;
      // Numbers among themselves keep all their digits.
      const DType dtype = result ? scalar.dtype() : ScalarNode::of(scalar).dtype;
      level = common_type(level.value_or(dtype), dtype);
    }
    if (level && (!result || sort_of(*level) > sort_of(*result))) result = level;
  }
  return result.value_or(f32);
}

DType promote(Promotion rule, const std::vector<Scalar>& inputs) {
  const DType dtype = promoted_type(inputs);
  if (rule == Promotion::int_to_float && !is_float(dtype)) return f32;
  return rule == Promotion::bool_to_long && dtype == boolean ? i64 : dtype;
}

bool casts_safely(DType from, DType to) { return sort_of(from) <= sort_of(to); }

Formula to_formula(const std::vector<Scalar>& results) {
  Linearizer linearizer;
  std::vector<int> values;
  for (const Scalar& result : results) values.push_back(linearizer.add(result));
  return linearizer.builder.finish(values);
}

}  // namespace opweld

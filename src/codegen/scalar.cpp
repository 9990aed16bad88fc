// The operations on Scalars: each picks its type, and names the primitive that computes it.
#include <algorithm>

#include "codegen/scalar_node.hpp"
#include "core/text.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

using Strength = ScalarNode::Strength;
using Scalars = std::vector<Scalar>;

bool is_number(const Scalar& x) { return ScalarNode::of(x).strength == Strength::number; }

Scalar apply(Opcode opcode, const Scalars& operands, DType computed, DType result) {
  ScalarNode node{{opcode, compute_type(result)}, {}, result, Strength::number};
  for (const Scalar& operand : operands) {
    node.operands.push_back(as_operand(operand, computed));
    node.strength = std::max(node.strength, ScalarNode::of(operand).strength);
  }
  return ScalarNode::make(std::move(node));
}

Scalar on_any(Opcode opcode, const Scalars& operands) {
  const DType dtype = promoted_type(operands);
  return apply(opcode, operands, dtype, dtype);
}

Scalar on_numbers(Opcode opcode, const char* spelling, const Scalars& operands) {
  if (promoted_type(operands) == boolean) {
    fail("{} does not take bools; cast them, or use ~, & and |", spelling);
  }
  return on_any(opcode, operands);
}

Scalar on_floats(Opcode opcode, const Scalars& operands) {
  DType dtype = promoted_type(operands);
  if (!is_float(dtype)) {
    dtype = std::all_of(operands.begin(), operands.end(), is_number) ? f64 : f32;
  }
  return apply(opcode, operands, dtype, dtype);
}

const Scalars& no_floats(const char* spelling, const Scalars& operands) {
  const DType dtype = promoted_type(operands);
  if (is_float(dtype)) fail("{} takes integers and bools, not {}", spelling, dtype);
  return operands;
}

// A number is rounded to the tensor's type first, so that `x == 0.1` can hold for an f16.
Scalar compare(Opcode opcode, Scalar a, Scalar b) {
  const DType dtype = promoted_type({a, b});
  for (Scalar* side : {&a, &b}) {
    if (dtype != compute_type(dtype) && side->dtype() != dtype) {
      *side = cast(as_operand(*side, f32), dtype);
    }
  }
  return apply(opcode, {a, b}, dtype, boolean);
}

Scalar reduced(Opcode opcode, const Scalar& x) {
  const Scalar operand = cast(x, x.dtype());
  return ScalarNode::make({{opcode, compute_type(x.dtype())}, {operand}, x.dtype()});
}

// An i64. It never widens a float, but with `Strength::tensor` it widens any other integer.
Scalar integer_of(Instruction step, Strength strength = Strength::tensor) {
  step.dtype = i64;
  return ScalarNode::make({std::move(step), {}, i64, strength});
}

std::optional<double> literal_value(const Scalar& x) {
  const Instruction& instruction = ScalarNode::of(x).instruction;
  if (instruction.opcode != Opcode::constant) return std::nullopt;
  return is_float(instruction.dtype) ? instruction.real : static_cast<double>(instruction.integer);
}

}  // namespace

Scalar as_operand(const Scalar& x, DType dtype) {
  const DType given = ScalarNode::of(x).dtype;
  const DType held = compute_type(dtype);
  if (given == dtype || (held == f32 && compute_type(given) == f32)) return x;
  const Opcode opcode = ScalarNode::of(x).instruction.opcode;
  const bool is_index =
      opcode == Opcode::index || opcode == Opcode::row_length || opcode == Opcode::row_position;
  return cast(x, is_number(x) || is_index ? held : dtype);
}

Scalar operator+(const Scalar& a, const Scalar& b) { return on_any(Opcode::add, {a, b}); }
Scalar operator-(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::subtract, "-", {a, b});
}
Scalar operator-(const Scalar& a) { return on_numbers(Opcode::negate, "-", {a}); }
Scalar operator*(const Scalar& a, const Scalar& b) { return on_any(Opcode::multiply, {a, b}); }
Scalar operator/(const Scalar& a, const Scalar& b) { return on_floats(Opcode::divide, {a, b}); }
Scalar operator%(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::floor_remainder, "%", {a, b});
}
Scalar floor_divide(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::floor_quotient, "//", {a, b});
}

Scalar fmod(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::truncated_remainder, "fmod", {a, b});
}
Scalar truncate_divide(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::truncated_quotient, "truncate_divide",
                    no_floats("truncate_divide", {a, b}));
}

Scalar pow(const Scalar& base, const Scalar& exponent) {
  const DType dtype = promoted_type({base, exponent});
  if (dtype != boolean && literal_value(exponent) == 2) {
    return apply(Opcode::multiply, {base, base}, dtype, dtype);
  }
  if (is_float(dtype) && literal_value(exponent) == 3)
    return apply(Opcode::multiply, {pow(base, 2), base}, dtype, dtype);
  return on_numbers(Opcode::power, "pow", {base, exponent});
}

Scalar abs(const Scalar& x) { return on_numbers(Opcode::absolute, "abs", {x}); }
Scalar floor(const Scalar& x) {
  return is_float(x.dtype()) ? on_floats(Opcode::round_down, {x}) : x;
}
Scalar ceil(const Scalar& x) { return is_float(x.dtype()) ? on_floats(Opcode::round_up, {x}) : x; }
Scalar round(const Scalar& x) {
  return is_float(x.dtype()) ? on_floats(Opcode::round_to_even, {x}) : x;
}
Scalar min(const Scalar& a, const Scalar& b) { return on_any(Opcode::minimum, {a, b}); }
Scalar max(const Scalar& a, const Scalar& b) { return on_any(Opcode::maximum, {a, b}); }
Scalar clamp(const Scalar& x, const Scalar& low, const Scalar& high) {
  return min(max(x, low), high);
}

Scalar operator==(const Scalar& a, const Scalar& b) { return compare(Opcode::equal, a, b); }
Scalar operator!=(const Scalar& a, const Scalar& b) { return compare(Opcode::not_equal, a, b); }
Scalar operator<(const Scalar& a, const Scalar& b) { return compare(Opcode::less, a, b); }
Scalar operator<=(const Scalar& a, const Scalar& b) { return compare(Opcode::less_equal, a, b); }
Scalar operator>(const Scalar& a, const Scalar& b) { return b < a; }
Scalar operator>=(const Scalar& a, const Scalar& b) { return b <= a; }

Scalar operator&(const Scalar& a, const Scalar& b) {
  return on_any(Opcode::bit_and, no_floats("&", {a, b}));
}
Scalar operator|(const Scalar& a, const Scalar& b) {
  return on_any(Opcode::bit_or, no_floats("|", {a, b}));
}
Scalar operator^(const Scalar& a, const Scalar& b) {
  return on_any(Opcode::bit_xor, no_floats("^", {a, b}));
}
Scalar operator~(const Scalar& a) {
  return on_any(Opcode::bit_xor,
                no_floats("~", {a, a.dtype() == boolean ? Scalar(true) : Scalar(-1)}));
}
Scalar operator<<(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::shift_left, "<<", no_floats("<<", {a, b}));
}
Scalar operator>>(const Scalar& a, const Scalar& b) {
  return on_numbers(Opcode::shift_right, ">>", no_floats(">>", {a, b}));
}

Scalar exp(const Scalar& x) { return on_floats(Opcode::exponential, {x}); }
Scalar log(const Scalar& x) { return on_floats(Opcode::logarithm, {x}); }
Scalar tanh(const Scalar& x) { return on_floats(Opcode::hyperbolic_tangent, {x}); }
Scalar erf(const Scalar& x) { return on_floats(Opcode::error_function, {x}); }
Scalar sigmoid(const Scalar& x) { return on_floats(Opcode::sigmoid, {x}); }
Scalar sqrt(const Scalar& x) { return on_floats(Opcode::square_root, {x}); }
Scalar rsqrt(const Scalar& x) { return 1 / sqrt(x); }
Scalar sin(const Scalar& x) { return on_floats(Opcode::sine, {x}); }
Scalar cos(const Scalar& x) { return on_floats(Opcode::cosine, {x}); }

Scalar tan(const Scalar& x) { return on_floats(Opcode::tangent, {x}); }
Scalar asin(const Scalar& x) { return on_floats(Opcode::arc_sine, {x}); }
Scalar acos(const Scalar& x) { return on_floats(Opcode::arc_cosine, {x}); }
Scalar atan(const Scalar& x) { return on_floats(Opcode::arc_tangent, {x}); }
Scalar sinh(const Scalar& x) { return on_floats(Opcode::hyperbolic_sine, {x}); }
Scalar cosh(const Scalar& x) { return on_floats(Opcode::hyperbolic_cosine, {x}); }
Scalar asinh(const Scalar& x) { return on_floats(Opcode::area_sine, {x}); }
Scalar acosh(const Scalar& x) { return on_floats(Opcode::area_cosine, {x}); }
Scalar atanh(const Scalar& x) { return on_floats(Opcode::area_tangent, {x}); }
Scalar log1p(const Scalar& x) { return on_floats(Opcode::logarithm_of_next, {x}); }
Scalar expm1(const Scalar& x) { return on_floats(Opcode::exponential_less_one, {x}); }
Scalar gelu(const Scalar& x) { return on_floats(Opcode::gelu, {x}); }
Scalar gelu_tanh(const Scalar& x) { return on_floats(Opcode::gelu_tanh, {x}); }
Scalar is_nan(const Scalar& x) { return compare(Opcode::not_equal, x, x); }

Scalar ordered_bits(const Scalar& x) { return apply(Opcode::ordered_bits, {x}, f32, i64); }

Scalar row_sum(const Scalar& x) {
  return reduced(Opcode::reduce_sum, is_float(x.dtype()) ? x : cast(x, i64));
}
Scalar row_product(const Scalar& x) {
  return reduced(Opcode::reduce_product, is_float(x.dtype()) ? x : cast(x, i64));
}
Scalar row_mean(const Scalar& x) { return row_sum(x) / row_length(); }
Scalar row_max(const Scalar& x) { return reduced(Opcode::reduce_max, x); }
Scalar row_min(const Scalar& x) { return reduced(Opcode::reduce_min, x); }
Scalar row_length() { return integer_of({Opcode::row_length}); }
Scalar row_position() { return integer_of({Opcode::row_position}); }

Scalar value_of(const Dim& number) {
  if (number.is_constant()) return number.value();
  return integer_of({.opcode = Opcode::index, .index = {number}}, Strength::rank_zero);
}

Scalar value_of(const Condition& condition) {
  return cast(value_of(condition.indicator()), boolean);
}

Scalar refuse_nan(const Scalar& x) { return apply(Opcode::refuse_nan, {x}, f32, f32); }

Scalar where(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  DType dtype = promoted_type({if_true, if_false});
  if (is_number(if_true) && is_number(if_false) && !is_number(condition) && dtype == f64) {
    dtype = f32;
  }
  ScalarNode node = ScalarNode::of(apply(Opcode::where, {if_true, if_false}, dtype, dtype));
  node.operands.insert(node.operands.begin(), cast(condition, boolean));
  node.strength = std::max(node.strength, ScalarNode::of(condition).strength);
  return ScalarNode::make(std::move(node));
}

Scalar cast(const Scalar& x, DType dtype) {
  const ScalarNode& node = ScalarNode::of(x);
  const Strength strength = std::max(node.strength, Strength::rank_zero);
  if (node.dtype == dtype && node.strength == strength) return x;
  return ScalarNode::make({{Opcode::cast, dtype}, {x}, dtype, strength});
}

}  // namespace opweld

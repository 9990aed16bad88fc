// The operations on Scalars: each picks its type, and names the primitive that computes it.
#include <algorithm>

#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Strength = ScalarNode::Strength;
using Scalars = std::vector<Scalar>;

bool is_number(const Scalar& x) { return ScalarNode::of(x).strength == Strength::number; }

Scalar apply(const char* name, const Scalars& operands, DType computed, DType result) {
  ScalarNode node{{name, compute_type(result)}, {}, result, Strength::number};
  for (const Scalar& operand : operands) {
    node.operands.push_back(as_operand(operand, computed));
    node.strength = std::max(node.strength, ScalarNode::of(operand).strength);
  }
  return ScalarNode::make(std::move(node));
}

Scalar on_any(const char* name, const Scalars& operands) {
  const DType dtype = promoted_type(operands);
  return apply(name, operands, dtype, dtype);
}

Scalar on_numbers(const char* name, const char* spelling, const Scalars& operands) {
  if (promoted_type(operands) == boolean) {
    fail("{} does not take bools; cast them, or use ~, & and |", spelling);
  }
  return on_any(name, operands);
}

Scalar on_floats(const char* name, const Scalars& operands) {
  DType dtype = promoted_type(operands);
  if (!is_float(dtype)) {
    dtype = std::all_of(operands.begin(), operands.end(), is_number) ? f64 : f32;
  }
  return apply(name, operands, dtype, dtype);
}

const Scalars& no_floats(const char* spelling, const Scalars& operands) {
  const DType dtype = promoted_type(operands);
  if (is_float(dtype)) fail("{} takes integers and bools, not {}", spelling, dtype);
  return operands;
}

// A number is rounded to the tensor's type first, so that `x == 0.1` can hold for an f16.
Scalar compare(const char* name, Scalar a, Scalar b) {
  const DType dtype = promoted_type({a, b});
  for (Scalar* side : {&a, &b}) {
    if (dtype != compute_type(dtype) && side->dtype() != dtype) {
      *side = cast(as_operand(*side, f32), dtype);
    }
  }
  return apply(name, {a, b}, dtype, boolean);
}

std::optional<double> literal_value(const Scalar& x) {
  const Instruction& instruction = ScalarNode::of(x).instruction;
  if (instruction.name != "constant") return std::nullopt;
  return is_float(instruction.dtype) ? instruction.real : static_cast<double>(instruction.integer);
}

}  // namespace

Scalar as_operand(const Scalar& x, DType dtype) {
  const DType given = ScalarNode::of(x).dtype;
  const DType held = compute_type(dtype);
  if (given == dtype || (held == f32 && compute_type(given) == f32)) return x;
  return cast(x, is_number(x) ? held : dtype);
}

Scalar operator+(const Scalar& a, const Scalar& b) { return on_any("add", {a, b}); }
Scalar operator-(const Scalar& a, const Scalar& b) { return on_numbers("subtract", "-", {a, b}); }
Scalar operator-(const Scalar& a) { return on_numbers("negate", "-", {a}); }
Scalar operator*(const Scalar& a, const Scalar& b) { return on_any("multiply", {a, b}); }
Scalar operator/(const Scalar& a, const Scalar& b) { return on_floats("divide", {a, b}); }
Scalar operator%(const Scalar& a, const Scalar& b) {
  return on_numbers("floor_remainder", "%", {a, b});
}
Scalar floor_divide(const Scalar& a, const Scalar& b) {
  return on_numbers("floor_quotient", "//", {a, b});
}

Scalar pow(const Scalar& base, const Scalar& exponent) {
  const DType dtype = promoted_type({base, exponent});
  if (dtype != boolean && literal_value(exponent) == 2) {
    return apply("multiply", {base, base}, dtype, dtype);
  }
  return on_numbers("power", "pow", {base, exponent});
}

Scalar abs(const Scalar& x) { return on_numbers("absolute", "abs", {x}); }
Scalar floor(const Scalar& x) { return is_float(x.dtype()) ? on_floats("round_down", {x}) : x; }
Scalar ceil(const Scalar& x) { return is_float(x.dtype()) ? on_floats("round_up", {x}) : x; }
Scalar min(const Scalar& a, const Scalar& b) { return on_any("minimum", {a, b}); }
Scalar max(const Scalar& a, const Scalar& b) { return on_any("maximum", {a, b}); }
Scalar clamp(const Scalar& x, const Scalar& low, const Scalar& high) {
  return min(max(x, low), high);
}

Scalar operator==(const Scalar& a, const Scalar& b) { return compare("equal", a, b); }
Scalar operator!=(const Scalar& a, const Scalar& b) { return compare("not_equal", a, b); }
Scalar operator<(const Scalar& a, const Scalar& b) { return compare("less", a, b); }
Scalar operator<=(const Scalar& a, const Scalar& b) { return compare("less_equal", a, b); }
Scalar operator>(const Scalar& a, const Scalar& b) { return b < a; }
Scalar operator>=(const Scalar& a, const Scalar& b) { return b <= a; }

Scalar operator&(const Scalar& a, const Scalar& b) {
  return on_any("bit_and", no_floats("&", {a, b}));
}
Scalar operator|(const Scalar& a, const Scalar& b) {
  return on_any("bit_or", no_floats("|", {a, b}));
}
Scalar operator^(const Scalar& a, const Scalar& b) {
  return on_any("bit_xor", no_floats("^", {a, b}));
}
Scalar operator~(const Scalar& a) {
  return on_any("bit_xor", no_floats("~", {a, a.dtype() == boolean ? Scalar(true) : Scalar(-1)}));
}
Scalar operator<<(const Scalar& a, const Scalar& b) {
  return on_numbers("shift_left", "<<", no_floats("<<", {a, b}));
}
Scalar operator>>(const Scalar& a, const Scalar& b) {
  return on_numbers("shift_right", ">>", no_floats(">>", {a, b}));
}

Scalar exp(const Scalar& x) { return on_floats("exponential", {x}); }
Scalar log(const Scalar& x) { return on_floats("logarithm", {x}); }
Scalar tanh(const Scalar& x) { return on_floats("hyperbolic_tangent", {x}); }
Scalar erf(const Scalar& x) { return on_floats("error_function", {x}); }
Scalar sigmoid(const Scalar& x) { return on_floats("sigmoid", {x}); }
Scalar sqrt(const Scalar& x) { return on_floats("square_root", {x}); }
Scalar rsqrt(const Scalar& x) { return 1 / sqrt(x); }
Scalar sin(const Scalar& x) { return on_floats("sine", {x}); }
Scalar cos(const Scalar& x) { return on_floats("cosine", {x}); }

Scalar refuse_nan(const Scalar& x) { return apply(refuse_nan_name, {x}, f32, f32); }

Scalar where(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  DType dtype = promoted_type({if_true, if_false});
  if (is_number(if_true) && is_number(if_false) && !is_number(condition) && dtype == f64) {
    dtype = f32;
  }
  ScalarNode node = ScalarNode::of(apply("where", {if_true, if_false}, dtype, dtype));
  node.operands.insert(node.operands.begin(), cast(condition, boolean));
  node.strength = std::max(node.strength, ScalarNode::of(condition).strength);
  return ScalarNode::make(std::move(node));
}

Scalar cast(const Scalar& x, DType dtype) {
  const ScalarNode& node = ScalarNode::of(x);
  const Strength strength = std::max(node.strength, Strength::rank_zero);
  if (node.dtype == dtype && node.strength == strength) return x;
  return ScalarNode::make({{"cast", dtype}, {x}, dtype, strength});
}

}  // namespace opweld

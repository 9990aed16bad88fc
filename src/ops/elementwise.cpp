// The built-in operators that are formulas.
#include <array>
#include <numbers>

#include "core/text.hpp"
#include "ops/activations.hpp"
#include "ops/builtins.hpp"

namespace opweld {
namespace {

using Unary = Scalar (*)(const Scalar&);
using Binary = Scalar (*)(const Scalar&, const Scalar&);

Scalar relu(const Scalar& x) { return max(x, 0); }

Scalar gelu(const Scalar& x) { return x * 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

Scalar gelu_tanh(const Scalar& x) {
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (1 + tanh(slope * (x + 0.044715 * x * x * x)));
}

// linear.cu numbers them in this order.
constexpr std::array<Activation, 3> absorbable{{
    {"relu", "max(x, 0).", relu},
    {"gelu", "The Gaussian error linear unit.", gelu},
    {"gelu_tanh", "GELU by its tanh approximation.", gelu_tanh},
}};

void unary(PackBuilder& pack, std::string_view name, std::string_view doc, Unary formula,
           double low = -4) {
  pointwise(pack.op(std::string(name)).doc(std::string(doc)).input("x").output("y"), formula)
      .example({{"x", {2, some("rows", 70), some("columns", 70)}, low, 4}});
}

void binary(PackBuilder& pack, const char* name, const char* doc, Binary formula, double low = -4) {
  const Dim columns = some("columns", 70);
  pointwise(pack.op(name).doc(doc).input("a").input("b").output("y"), formula)
      .example({{"a", {some("rows", 70), columns}, low, 4}, {"b", {columns}, low, 4}})
      .example({{"a", {columns}, low, 4}, {"b", {columns}, low, 4}});
}

}  // namespace

std::span<const Activation> activations() { return absorbable; }

int activation_index(std::string_view name) {
  for (std::size_t i = 0; i < absorbable.size(); ++i) {
    if (absorbable[i].name == name) return static_cast<int>(i);
  }
  if (name == "none") return -1;
  fail("{} is not an activation; use none, {}", name, join(absorbable, ", ", &Activation::name));
}

void declare_elementwise(PackBuilder& pack) {
  binary(pack, "add", "a + b.", operator+);
  binary(pack, "subtract", "a - b.", operator-);
  binary(pack, "multiply", "a * b.", operator*);
  binary(pack, "divide", "a / b, as a float.", operator/, 1);
  binary(pack, "minimum", "The smaller of a and b.", min);
  binary(pack, "maximum", "The larger of a and b.", max);

  for (const Activation& activation : absorbable) {
    unary(pack, activation.name, activation.doc, activation.formula);
  }
  unary(pack, "copy", "A copy of x.", [](const Scalar& x) { return x; });
  unary(pack, "tanh", "The hyperbolic tangent.", tanh);
  unary(pack, "sigmoid", "1 / (1 + exp(-x)).", sigmoid);
  unary(pack, "silu", "x * sigmoid(x).", [](const Scalar& x) { return x * sigmoid(x); });
  unary(pack, "exp", "The exponential.", exp);
  unary(pack, "sqrt", "The square root.", sqrt, 0);

  pointwise(
      pack.op("cast").doc("x in the type `to`.").input("x").attr<std::string>("to").output("y"),
      [](const Elements& e) {
        return std::vector{cast(e["x"], parse_dtype(e.attr<std::string>("to")))};
      })
      .example({{"x", {some("count", 300)}}}, {{"to", "f16"}})
      .example({{"x", {some("count", 300)}, -100, 100}}, {{"to", "i32"}});
}

}  // namespace opweld

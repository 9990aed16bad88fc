// The built-in operators that are formulas.
#include "builtins/activations.hpp"
#include "builtins/builtins.hpp"
#include "codegen/scalar_node.hpp"

namespace opweld {
namespace {

using Unary = Scalar (*)(const Scalar&);
using Binary = Scalar (*)(const Scalar&, const Scalar&);

void unary(PackBuilder& pack, std::string_view name, std::string_view doc, Unary formula,
           double low = -4, double high = 4) {
  pointwise(pack.op(std::string(name)).doc(std::string(doc)).input("x").output("y"), formula)
      .example({{"x", {2, some("rows", 70), some("columns", 70)}, low, high}});
}

void binary(PackBuilder& pack, const char* name, const char* doc, Binary formula, double low = -4) {
  const Dim columns = some("columns", 70);
  pointwise(pack.op(name).doc(doc).input("a").input("b").output("y"), formula)
      .example({{"a", {some("rows", 70), columns}, low, 4}, {"b", {columns}, low, 4}})
      .example({{"a", {columns}, low, 4}, {"b", {columns}, low, 4}});
}

}  // namespace

void declare_elementwise(PackBuilder& pack) {
  binary(pack, "add", "a + b.", operator+);
  binary(pack, "subtract", "a - b.", operator-);
  binary(pack, "multiply", "a * b.", operator*);
  binary(pack, "divide", "a / b, as a float.", operator/, 1);
  binary(pack, "floor_divide", "a / b, rounded down.", floor_divide, 1);
  binary(pack, "remainder", "What floor_divide leaves, with the sign of b.", operator%);
  binary(pack, "truncate_divide", "a / b, rounded towards zero, for integers.", truncate_divide, 1);
  binary(pack, "fmod", "What a division that rounds towards zero leaves, with the sign of a.",
         fmod);
  binary(pack, "pow", "a to the power of b.", pow, 0);
  binary(pack, "minimum", "The smaller of a and b.", min);
  binary(pack, "maximum", "The larger of a and b.", max);

  binary(pack, "equal", "Whether a == b.", operator==);
  binary(pack, "not_equal", "Whether a != b.", operator!=);
  binary(pack, "less", "Whether a < b.", operator<);
  binary(pack, "less_equal", "Whether a <= b.", operator<=);

  binary(pack, "bitwise_and", "a & b, for integers and bools.", operator&);
  binary(pack, "bitwise_or", "a | b, for integers and bools.", operator|);
  binary(pack, "bitwise_xor", "a ^ b, for integers and bools.", operator^);
  unary(pack, "bitwise_not", "~x, for integers and bools.", operator~);
  binary(pack, "shift_left", "a << b.", operator<<, 0);
  binary(pack, "shift_right", "a >> b.", operator>>, 0);

  const Shape row{some("count", 300)};
  pointwise(pack.op("where")
                .doc("a where condition is not 0, and b elsewhere.")
                .input("condition", {boolean, i32, i64})
                .input("a")
                .input("b")
                .output("y"),
            [](const Scalar& condition, const Scalar& a, const Scalar& b) {
              return where(condition, a, b);
            })
      .example({{"a", row}, {"b", row}, {"condition", row, 0, 1}});
  pointwise(
      pack.op("clamp")
          .doc("x, but at least low and at most high.")
          .input("x")
          .input("low")
          .input("high")
          .output("y"),
      [](const Scalar& x, const Scalar& low, const Scalar& high) { return clamp(x, low, high); })
      .example({{"x", row}, {"low", {}, -1, 0}, {"high", row, 0, 1}});
  unary(pack, "relu", "max(x, 0).", relu);
  unary(pack, "gelu", "The Gaussian error linear unit.", gelu);
  unary(pack, "gelu_tanh", "GELU by its tanh approximation.", gelu_tanh);
  unary(pack, "copy", "A copy of x.", [](const Scalar& x) { return x; });
  unary(pack, "abs", "The magnitude.", abs);
  unary(pack, "tanh", "The hyperbolic tangent.", tanh);
  unary(pack, "sigmoid", "1 / (1 + exp(-x)).", sigmoid);
  unary(pack, "silu", "x * sigmoid(x).", [](const Scalar& x) { return x * sigmoid(x); });
  unary(pack, "exp", "The exponential.", exp);
  unary(pack, "sqrt", "The square root.", sqrt, 0);
  unary(pack, "rsqrt", "1 / sqrt(x).", rsqrt, 0);
  unary(pack, "log", "The natural logarithm.", log, 0);
  unary(pack, "negate", "-x.", operator-);
  unary(pack, "floor", "x, rounded down.", floor);
  unary(pack, "ceil", "x, rounded up.", ceil);
  unary(pack, "erf", "The error function.", erf);
  unary(pack, "sin", "The sine.", sin);
  unary(pack, "cos", "The cosine.", cos);
  unary(pack, "tan", "The tangent.", tan, -1, 1);
  unary(pack, "asin", "The inverse of sin.", asin, -1, 1);
  unary(pack, "acos", "The inverse of cos.", acos, -1, 1);
  unary(pack, "atan", "The inverse of tan.", atan);
  unary(pack, "sinh", "The hyperbolic sine.", sinh);
  unary(pack, "cosh", "The hyperbolic cosine.", cosh);
  unary(pack, "asinh", "The inverse of sinh.", asinh);
  unary(pack, "acosh", "The inverse of cosh.", acosh, 1);
  unary(pack, "atanh", "The inverse of tanh.", atanh, -0.9, 0.9);
  unary(pack, "log1p", "log(1 + x), also for a tiny x.", log1p, 0);
  unary(pack, "expm1", "exp(x) - 1, also for a tiny x.", expm1);
  unary(pack, "round", "x, rounded to the nearest, and on a tie to the even.", round);
  unary(pack, "is_nan", "Whether x is NaN.", is_nan);
  unary(pack, "is_inf", "Whether x is infinite.",
        [](const Scalar& x) { return abs(x * 1.0) == cast(HUGE_VAL, f32); });
  unary(pack, "sign", "-1, 0 or 1, and NaN for NaN.",
        [](const Scalar& x) { return where(x > 0, 1, where(x < 0, -1, x)); });
  unary(pack, "softplus", "log(1 + exp(x)).",
        [](const Scalar& x) { return max(x * 1.0, 0) + log1p(exp(-abs(x * 1.0))); });

  pointwise(
      pack.op("cast").doc("x in the type `to`.").input("x").attr<std::string>("to").output("y"),
      [](const Elements& e) {
        return std::vector{cast(e["x"], parse_dtype(e.attr<std::string>("to")))};
      })
      .example({{"x", {some("count", 300)}}}, {{"to", "f16"}})
      .example({{"x", {some("count", 300)}, -100, 100}}, {{"to", "i32"}});
}

}  // namespace opweld

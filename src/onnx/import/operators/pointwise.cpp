#include <numeric>

#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// A constant of one element that adds no axis is a scalar, which rules and kernels prefer.
Expr as_operand_of(const Expr& x, const Expr& other) {
  return x.is_constant() && identical(x.size(), 1) && x.rank() <= other.rank() &&
                 !other.is_constant()
             ? x.reshape({})
             : x;
}

Expr combined(std::string_view builtin, const Expr& a, const Expr& b) {
  if (a.dtype() != b.dtype()) fail("its operands must have one type, but are {} and {}", a, b);
  return as_operand_of(a, b).with(builtin, as_operand_of(b, a));
}

Expr combined(std::string_view builtin, const Exprs& all) {
  return std::accumulate(all.begin() + 1, all.end(), all[0],
                         [&](const Expr& a, const Expr& b) { return combined(builtin, a, b); });
}

Results power(const Op& op) {
  const Expr base = op[0];
  const Expr exponent = as_operand_of(op[1], base);
  if (is_float(base.dtype()))
    return base
        .with("pow", exponent.cast(exponent.rank() == 0 ? base.widened().dtype() : base.dtype()))
        .cast(base.dtype());
  const DType computed = is_float(exponent.dtype()) ? f64 : base.dtype();
  return base.cast(computed).with("pow", exponent.cast(computed)).cast(base.dtype());
}

Results modulo(const Op& op) {
  if (op.flag("fmod")) return combined("fmod", op[0], op[1]);
  const Expr rest = combined("remainder", op[0], op[1]);
  // A zero takes the divisor's sign too.
  return is_float(rest.dtype()) ? (rest == 0).choose(op[1].call("sign") * 0, rest) : rest;
}

Results clip(const Op& op) {
  Expr x = op[0];
  if (op.has("min")) x = x.with("maximum", op.real("min", 0));
  if (op.has("max")) x = x.with("minimum", op.real("max", 0));
  if (op.optional(1)) x = combined("maximum", x, op[1]);
  return op.optional(2) ? combined("minimum", x, op[2]) : x;
}

Results is_infinite(const Op& op) {
  const Expr x = op[0].widened();
  const bool wants_positive = op.flag("detect_positive", true);
  if (wants_positive != op.flag("detect_negative", true))
    return x == (wants_positive ? HUGE_VAL : -HUGE_VAL);
  return wants_positive ? x.call("is_inf") : op.writer.zeros(x.shape(), boolean);
}

Expr converted(const Op& op, DType to) {
  if (is_float(to) && size_of(to) == 1 && !op.flag("saturate", true))
    fail("opweld always saturates floats of 8 bits");
  return op[0].cast(to);
}

Expr gelu_of(const Op& op, const Expr& x) {
  return x.call(op.choice("approximate", {"none", "tanh"}) == "none" ? "gelu" : "gelu_tanh");
}

Results dropout(const Op& op) {
  if (op.optional(2) && !op[2].is_all(0) && !(op.optional(1) && op[1].is_all(0)))
    fail("training_mode must be the constant false");
  return {op[0],
          op.writer.number(1, op.opset < 10 ? op[0].dtype() : boolean).broadcast(op[0].shape())};
}

std::optional<double> real_if_given(const Op& op, const char* name) {
  return op.has(name) ? std::optional(op.real(name, 0)) : std::nullopt;
}

// A function of several steps rounds a small float only once.
void add_composed(Translations& table, const char* name,
                  std::function<Expr(const Op&, const Expr&)> function) {
  table.add(name, [function = std::move(function)](const Op& op) {
    return function(op, op[0].widened()).cast(op[0].dtype());
  });
}

Results divide(const Op& op) {
  if (is_float(op[0].dtype())) return combined("divide", op[0], op[1]);
  // An export may work out a reshape's -1 itself. Dividing by 0 has no defined result.
  const std::optional<Shape> whole = op[0].numbers();
  const std::optional<Shape> part = op[1].numbers();
  if (whole && part && whole->size() == 1 && part->size() == 1 && !(*part)[0].is_constant()) {
    if (const std::optional<Dim> quotient = op.axes.exact_quotient((*whole)[0], (*part)[0]))
      return op.writer.number(*quotient, op[0].dtype())
          .reshape(Shape(std::max(op[0].rank(), op[1].rank()), 1));
  }
  return combined("truncate_divide", op[0], op[1]);
}

void add_built_in(Translations& table) {
  constexpr std::pair<const char*, const char*> of_one[] = {
      {"Abs", "abs"},         {"Acos", "acos"},
      {"Acosh", "acosh"},     {"Asin", "asin"},
      {"Asinh", "asinh"},     {"Atan", "atan"},
      {"Atanh", "atanh"},     {"BitwiseNot", "bitwise_not"},
      {"Ceil", "ceil"},       {"Cos", "cos"},
      {"Cosh", "cosh"},       {"Erf", "erf"},
      {"Exp", "exp"},         {"Expm1", "expm1"},
      {"Floor", "floor"},     {"Log", "log"},
      {"Log1p", "log1p"},     {"Neg", "negate"},
      {"Not", "bitwise_not"}, {"Relu", "relu"},
      {"Round", "round"},     {"Sigmoid", "sigmoid"},
      {"Sign", "sign"},       {"Sin", "sin"},
      {"Sinh", "sinh"},       {"Softplus", "softplus"},
      {"Sqrt", "sqrt"},       {"Tan", "tan"},
      {"Tanh", "tanh"}};
  constexpr std::pair<const char*, const char*> of_several[] = {{"Add", "add"},
                                                                {"And", "bitwise_and"},
                                                                {"BitwiseAnd", "bitwise_and"},
                                                                {"BitwiseOr", "bitwise_or"},
                                                                {"BitwiseXor", "bitwise_xor"},
                                                                {"Equal", "equal"},
                                                                {"Less", "less"},
                                                                {"LessOrEqual", "less_equal"},
                                                                {"Max", "maximum"},
                                                                {"Min", "minimum"},
                                                                {"Mul", "multiply"},
                                                                {"Or", "bitwise_or"},
                                                                {"Sub", "subtract"},
                                                                {"Sum", "add"},
                                                                {"Xor", "bitwise_xor"}};
  for (const auto& [name, builtin] : of_one)
    table.add(name, [builtin = builtin](const Op& op) {
      return op[0].call(builtin).cast(op[0].dtype());
    });
  for (const auto& [name, builtin] : of_several)
    table.add(name, [builtin = builtin](const Op& op) { return combined(builtin, op.tensors()); });
}

}  // namespace

std::function<Expr(const Expr&)> activation(std::string name, std::optional<double> alpha,
                                            std::optional<double> beta) {
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (name == "relu" || name == "tanh" || name == "sigmoid" || name == "softplus")
    return [name](const Expr& x) { return x.call(name); };
  if (name == "affine")
    return [=](const Expr& x) { return x * alpha.value_or(1) + beta.value_or(0); };
  if (name == "leakyrelu")
    return [=](const Expr& x) { return (x < 0).choose(x * alpha.value_or(0.01F), x); };
  if (name == "thresholdedrelu")
    return [=](const Expr& x) { return (x > alpha.value_or(1)).choose(x, 0); };
  if (name == "scaledtanh")
    return [=](const Expr& x) { return (x * beta.value_or(1)).call("tanh") * alpha.value_or(1); };
  if (name == "hardsigmoid")
    return
        [=](const Expr& x) { return (x * alpha.value_or(0.2F) + beta.value_or(0.5)).clamp(0, 1); };
  if (name == "elu")
    return [=](const Expr& x) { return (x < 0).choose(x.call("expm1") * alpha.value_or(1), x); };
  if (name == "softsign") return [](const Expr& x) { return x / (x.call("abs") + 1); };
  if (name == "clip" && alpha && beta) return [=](const Expr& x) { return x.clamp(*alpha, *beta); };
  fail("opweld does not have the activation {}", name);
}

void add_pointwise(Translations& table) {
  add_built_in(table);
  table.add("Div", divide);
  table.add("Greater", [](const Op& op) { return combined("less", op[1], op[0]); });
  table.add("GreaterOrEqual", [](const Op& op) { return combined("less_equal", op[1], op[0]); });
  table.add("BitShift", [](const Op& op) {
    return combined(
        op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? "shift_left" : "shift_right", op[0],
        op[1]);
  });
  table.add("Mean", [](const Op& op) { return combined("add", op.tensors()) / op.inputs.size(); });
  table.add("Mod", modulo);
  table.add("Pow", power);
  table.add("Reciprocal", [](const Op& op) { return 1.0 / op[0]; });
  table.add("Clip", clip);
  table.add("Where", [](const Op& op) {
    return op[0].choose(as_operand_of(op[1], op[0]), as_operand_of(op[2], op[0]));
  });
  table.add("IsNaN", [](const Op& op) { return op[0].call("is_nan"); });
  table.add("IsInf", is_infinite);
  constexpr const char* saturation =
      "Conversion to fp8 always saturates, so `saturate=0` is refused";
  table.add(
      "Cast", [](const Op& op) { return converted(op, dtype_from_onnx(op.integer("to"))); },
      saturation);
  table.add(
      "CastLike", [](const Op& op) { return converted(op, op[1].dtype()); }, saturation);
  table.add("BitCast", [](const Op& op) {
    return op[0].call("bitcast", {{"to", to_string(dtype_from_onnx(op.integer("to")))}});
  });
  table.add("Dropout", dropout, "Training mode is refused");

  for (const char* name : {"Elu", "HardSigmoid", "LeakyRelu", "Softsign", "ThresholdedRelu"})
    add_composed(table, name, [name](const Op& op, const Expr& x) {
      return activation(name, real_if_given(op, "alpha"), real_if_given(op, "beta"))(x);
    });
  add_composed(table, "Celu", [](const Op& op, const Expr& x) {
    return activation("Elu")(x / op.real("alpha", 1)) * op.real("alpha", 1);
  });
  add_composed(table, "Selu", [](const Op& op, const Expr& x) {
    return activation("Elu", op.real("alpha", 1.6732632))(x) * op.real("gamma", 1.050701);
  });
  add_composed(table, "HardSwish",
               [](const Op&, const Expr& x) { return x * activation("HardSigmoid", 1.0 / 6)(x); });
  add_composed(table, "Mish",
               [](const Op&, const Expr& x) { return x * x.call("softplus").call("tanh"); });
  add_composed(table, "Swish", [](const Op& op, const Expr& x) {
    return x * (x * op.real("alpha", 1)).call("sigmoid");
  });
  add_composed(table, "SwiGLU", [](const Op& op, const Expr& x) {
    return x * (x * op.real("alpha", 1)).call("sigmoid") * op[1];
  });
  add_composed(table, "GeGLU", [](const Op& op, const Expr& x) { return gelu_of(op, x) * op[1]; });
  add_composed(table, "Shrink", [](const Op& op, const Expr& given) {
    const Expr x = is_float(given.dtype()) ? given : given.cast(f64);
    return (x.call("abs") > op.real("lambd", 0.5))
        .choose(x - x.call("sign") * op.real("bias", 0), 0);
  });
  table.add("Gelu", [](const Op& op) { return gelu_of(op, op[0]); });
  table.add("PRelu", [](const Op& op) {
    return (op[0] < 0).choose(combined("multiply", op[0], op[1]), op[0]);
  });
}

}  // namespace opweld::importing

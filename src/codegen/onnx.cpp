#include "codegen/onnx.hpp"

#include <map>

#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Names = std::vector<std::string>;

// The primitives that are one node on floats.
const std::map<std::string_view, std::string_view> plain_nodes{
    {"add", "Add"},          {"subtract", "Sub"},      {"negate", "Neg"},
    {"multiply", "Mul"},     {"divide", "Div"},        {"power", "Pow"},
    {"equal", "Equal"},      {"less", "Less"},         {"less_equal", "LessOrEqual"},
    {"minimum", "Min"},      {"maximum", "Max"},       {"where", "Where"},
    {"absolute", "Abs"},     {"round_down", "Floor"},  {"round_up", "Ceil"},
    {"exponential", "Exp"},  {"logarithm", "Log"},     {"hyperbolic_tangent", "Tanh"},
    {"sine", "Sin"},         {"cosine", "Cos"},        {"error_function", "Erf"},
    {"sigmoid", "Sigmoid"},  {"square_root", "Sqrt"},  {"bit_and", "BitwiseAnd"},
    {"bit_or", "BitwiseOr"}, {"bit_xor", "BitwiseXor"}};

const std::map<std::string_view, std::string_view> logical_nodes{
    {"bit_and", "And"}, {"bit_or", "Or"}, {"bit_xor", "Xor"}};

class FormulaWriter {
 public:
  FormulaWriter(OnnxForm& form, const std::vector<TypedName>& inputs) : f_(form), inputs_(inputs) {}

  void add(const Instruction& step) {
    // A number is written only in the type that it is used in, since TensorRT has no f64.
    if (step.name == "constant" && is_float(step.dtype)) reals_[std::ssize(values_)] = step.real;
    values_.push_back(
        {reals_.contains(std::ssize(values_)) ? "" : write(step), compute_type(step.dtype)});
  }

  std::string as(int value, DType dtype) {
    return reals_.contains(value) ? f_.scalar(reals_[value], dtype)
                                  : converted(values_.at(value), dtype);
  }

 private:
  std::string converted(const TypedName& value, DType dtype) {
    return value.dtype == dtype ? value.name : f_.cast(value.name, dtype);
  }

  std::string write(const Instruction& step) {
    if (step.name == "input") return converted(inputs_.at(step.integer), step.dtype);
    if (step.name == refuse_nan_name) return as(step.operands.at(0), step.dtype);
    if (step.name == "cast") {
      return converted({as(step.operands.at(0), step.dtype), step.dtype}, compute_type(step.dtype));
    }
    if (step.name == "constant") {
      return converted({f_.node("Squeeze", {f_.numbers({step.integer})}), i64}, step.dtype);
    }
    // Runtimes have arithmetic for few of the integer types, and none for bools.
    const DType given = values_.at(step.operands.back()).dtype;
    const bool is_logic = given == boolean && logical_nodes.contains(step.name);
    const DType held =
        is_float(given) || is_logic || (given == i32 && !step.name.starts_with("shift_")) ? given
                                                                                          : i64;
    if (given == u64 && !is_same_when_signed(step.name))
      fail("ONNX runtimes have no {} of u64", step.name);
    Names operands;
    for (const int operand : step.operands) {
      operands.push_back(as(operand, step.name == "where" && operands.empty() ? boolean : held));
    }
    if (is_logic) return f_.node(logical_nodes.at(step.name), operands);
    const bool compares = step.name.ends_with("equal") || step.name == "less";
    return converted({primitive(step.name, operands, held, given), compares ? boolean : held},
                     step.dtype);
  }

  static bool is_same_when_signed(std::string_view name) {
    return name == "add" || name == "subtract" || name == "multiply" || name == "where" ||
           name == "equal" || name == "not_equal" || name.starts_with("bit_");
  }

  std::string primitive(const std::string& name, const Names& x, DType held, DType given) {
    if (name == "power" && !is_float(held)) fail("ONNX has no exact power of integers; cast them");
    if (plain_nodes.contains(name)) return f_.node(plain_nodes.at(name), x);
    if (name == "not_equal") return f_.node("Not", {f_.node("Equal", x)});
    if (name == "floor_remainder") return divided(x[0], x[1], held).remainder;
    if (name == "floor_quotient") return divided(x[0], x[1], held).quotient;
    ensure(name.starts_with("shift_"), "each primitive has an ONNX form");
    return shifted(x[0], x[1], 8 * size_of(given), name == "shift_left");
  }

  struct Division {
    std::string quotient;
    std::string remainder;
  };

  // From the division that rounds towards zero, which is all that ONNX has for every type.
  Division divided(const std::string& a, const std::string& b, DType dtype) {
    const std::string zero = f_.scalar(0, dtype);
    const std::string by_zero = f_.node("Equal", {b, zero});
    std::string near;
    std::string rest;
    if (is_float(dtype)) {
      rest = f_.node("Mod", {a, b}, {{"fmod", 1}});
      near = f_.node("Round", {f_.node("Div", {f_.node("Sub", {a, rest}), b})});
      near = f_.node("Where", {by_zero, f_.node("Div", {a, b}), near});
    } else {
      // Dividing by 0, or the lowest integer by -1, would stop the runtime.
      const std::string is_odd_one =
          f_.node("Or", {by_zero, f_.node("Equal", {b, f_.scalar(-1, dtype)})});
      const std::string by = f_.node("Where", {is_odd_one, f_.scalar(1, dtype), b});
      near = f_.node("Div", {a, by});
      rest = f_.node("Sub", {a, f_.node("Mul", {near, by})});
      near = f_.node("Where", {is_odd_one, f_.node("Mul", {a, b}), near});
    }
    const auto signs = [&](const char* of_rest, const char* of_divisor) {
      return f_.node("And", {f_.node(of_rest, {rest, zero}), f_.node(of_divisor, {b, zero})});
    };
    const std::string moves = f_.node("Or", {signs("Less", "Greater"), signs("Greater", "Less")});
    return {f_.node("Sub", {near, f_.cast(moves, dtype)}),
            f_.node("Where", {moves, f_.node("Add", {rest, b}), rest})};
  }

  // ONNX shifts only unsigned integers, so an i64 is scaled instead: twice, since 2^63 is not one.
  std::string shifted(std::string x, const std::string& count, std::int64_t bits, bool is_left) {
    const auto number = [&](std::int64_t value) {
      return f_.scalar(static_cast<double>(value), i64);
    };
    const std::string is_outside = f_.node(
        "Or", {f_.node("Less", {count, number(0)}), f_.node("Greater", {count, number(bits - 1)})});
    const std::string all = f_.node("Where", {is_outside, number(64), count});
    const std::string half = f_.node("Div", {all, number(2)});
    for (const std::string& part : {half, f_.node("Sub", {all, half})}) {
      const std::string factor = f_.node("Pow", {number(2), part});
      x = is_left ? f_.node("Mul", {x, factor}) : divided(x, factor, i64).quotient;
    }
    return x;
  }

  OnnxForm& f_;
  const std::vector<TypedName>& inputs_;
  std::vector<TypedName> values_;
  std::map<std::int64_t, double> reals_;
};

}  // namespace

std::vector<std::string> formula_in_onnx(OnnxForm& form, const Formula& formula,
                                         const std::vector<TypedName>& inputs,
                                         const std::vector<DType>& types) {
  FormulaWriter writer(form, inputs);
  for (const Instruction& step : formula.instructions) writer.add(step);
  Names results;
  for (std::size_t i = 0; i < types.size(); ++i)
    results.push_back(writer.as(formula.results.at(i), types[i]));
  return results;
}

}  // namespace opweld

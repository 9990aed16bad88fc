#include "pointwise/onnx.hpp"

#include <map>

#include "core/text.hpp"
#include "pointwise/scalar_node.hpp"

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
    if (step.name == "cast") {
      return converted({as(step.operands.at(0), step.dtype), step.dtype}, compute_type(step.dtype));
    }
    if (step.name == "constant") {
      return converted({f_.node("Squeeze", {f_.numbers({step.integer})}), i64}, step.dtype);
    }
    // Runtimes have arithmetic for few of the integer types, and none for bools.
    const DType given = values_.at(step.operands.back()).dtype;
    const bool is_logic = given == boolean && logical_nodes.contains(step.name);
    const DType held = is_float(given) || is_logic || given == i32 ? given : i64;
    if (given == u64 && !is_same_when_signed(step.name))
      fail("ONNX runtimes have no {} of u64", step.name);
    Names operands;
    for (const int operand : step.operands) {
      operands.push_back(as(operand, step.name == "where" && operands.empty() ? boolean : held));
    }
    if (is_logic) return f_.node(logical_nodes.at(step.name), operands);
    const bool compares = step.name.ends_with("equal") || step.name == "less";
    return converted({primitive(step.name, operands, held), compares ? boolean : held}, step.dtype);
  }

  static bool is_same_when_signed(std::string_view name) {
    return name == "add" || name == "subtract" || name == "multiply" || name == "where" ||
           name == "equal" || name == "not_equal" || name.starts_with("bit_");
  }

  std::string primitive(const std::string& name, const Names& x, DType dtype) {
    if (plain_nodes.contains(name)) return f_.node(plain_nodes.at(name), x);
    if (name == "not_equal") return f_.node("Not", {f_.node("Equal", x)});
    if (name == "floor_remainder") return remainder(x, dtype);
    if (name == "floor_quotient") return quotient(x, dtype);
    ensure(name.starts_with("shift_"), "each primitive has an ONNX form");
    // ONNX shifts only unsigned integers.
    const std::string factor = f_.node("Pow", {f_.scalar(2, dtype), x[1]});
    return name == "shift_left" ? f_.node("Mul", {x[0], factor}) : quotient({x[0], factor}, dtype);
  }

  // From the remainder that takes the dividend's sign, which is all that Div and fmod give.
  std::string remainder(const Names& x, DType dtype) {
    const std::string rest =
        is_float(dtype)
            ? f_.node("Mod", x, {{"fmod", 1}})
            : f_.node("Sub", {x[0], f_.node("Mul", {f_.node("Div", {x[0], not_zero(x[1], dtype)}),
                                                    not_zero(x[1], dtype)})});
    const std::string zero = f_.scalar(0, dtype);
    const std::string signs_differ =
        f_.node("Xor", {f_.node("Less", {rest, zero}), f_.node("Less", {x[1], zero})});
    const std::string moves =
        f_.node("And", {signs_differ, f_.node("Not", {f_.node("Equal", {rest, zero})})});
    return f_.node("Where", {moves, f_.node("Add", {rest, x[1]}), rest});
  }

  std::string quotient(const Names& x, DType dtype) {
    const std::string multiple = f_.node("Sub", {x[0], remainder(x, dtype)});
    const std::string is_by_zero = f_.node("Equal", {x[1], f_.scalar(0, dtype)});
    if (!is_float(dtype)) {
      return f_.node("Where",
                     {is_by_zero, x[1], f_.node("Div", {multiple, not_zero(x[1], dtype)})});
    }
    const std::string whole = f_.node("Round", {f_.node("Div", {multiple, x[1]})});
    return f_.node("Where", {is_by_zero, f_.node("Div", x), whole});
  }

  // An integer division by zero would stop the runtime.
  std::string not_zero(const std::string& x, DType dtype) {
    return f_.node("Add", {x, f_.cast(f_.node("Equal", {x, f_.scalar(0, dtype)}), dtype)});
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

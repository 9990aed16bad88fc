#include "codegen/onnx.hpp"

#include <map>

#include <cmath>
#include <numbers>
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Names = std::vector<std::string>;

const std::map<Opcode, std::string_view> logical_nodes{
    {Opcode::bit_and, "And"}, {Opcode::bit_or, "Or"}, {Opcode::bit_xor, "Xor"}};

bool is_shift(Opcode opcode) {
  return opcode == Opcode::shift_left || opcode == Opcode::shift_right;
}

class FormulaWriter {
 public:
  FormulaWriter(OnnxForm& form, const std::vector<TypedName>& inputs, Shape whole)
      : f_(form), inputs_(inputs), whole_(std::move(whole)) {}

  void add(const Instruction& step) {
    // A number is written only in the type that it is used in, since TensorRT has no f64.
    if (step.opcode == Opcode::constant && is_float(step.dtype))
      reals_[std::ssize(values_)] = step.real;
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
    if (step.opcode == Opcode::input) return converted(inputs_.at(step.integer), step.dtype);
    if (step.opcode == Opcode::refuse_nan) return as(step.operands.at(0), step.dtype);
    if (step.opcode == Opcode::cast) {
      return converted({as(step.operands.at(0), step.dtype), step.dtype}, compute_type(step.dtype));
    }
    if (step.opcode == Opcode::constant) {
      return converted({f_.node("Squeeze", {f_.numbers({step.integer})}), i64}, step.dtype);
    }
    if (step.opcode == Opcode::row_length) return f_.node("Squeeze", {f_.numbers({whole_.back()})});
    if (step.opcode == Opcode::row_position)
      return f_.node("Range", {f_.scalar(0, i64), write({Opcode::row_length}), f_.scalar(1, i64)});
    // Runtimes have arithmetic for few of the integer types, and none for bools.
    const DType given = values_.at(step.operands.back()).dtype;
    const bool is_logic = given == boolean && logical_nodes.contains(step.opcode);
    const DType held =
        is_float(given) || is_logic || (given == i32 && !is_shift(step.opcode)) ? given : i64;
    if (given == u64 && !is_same_when_signed(step.opcode))
      fail("ONNX runtimes have no {} of u64", facts_of(step.opcode).name);
    Names operands;
    for (const int operand : step.operands) {
      operands.push_back(
          as(operand, step.opcode == Opcode::where && operands.empty() ? boolean : held));
    }
    if (is_reduction(step.opcode))
      return converted({reduced(step.opcode, operands[0], held), held}, step.dtype);
    if (is_logic) return f_.node(logical_nodes.at(step.opcode), operands);
    const bool compares =
        step.dtype == boolean && step.opcode >= Opcode::equal && step.opcode <= Opcode::less_equal;
    return converted({primitive(step.opcode, operands, held, given), compares ? boolean : held},
                     step.dtype);
  }

  static bool is_same_when_signed(Opcode opcode) {
    return opcode == Opcode::add || opcode == Opcode::subtract || opcode == Opcode::multiply ||
           opcode == Opcode::where || opcode == Opcode::equal || opcode == Opcode::not_equal ||
           logical_nodes.contains(opcode);
  }

  std::string primitive(Opcode opcode, const Names& x, DType held, DType given) {
    if (opcode == Opcode::power && !is_float(held))
      fail("ONNX has no exact power of integers; cast them");
    if (!facts_of(opcode).onnx.empty()) return f_.node(facts_of(opcode).onnx, x);
    if (opcode == Opcode::gelu || opcode == Opcode::gelu_tanh) return gelu(opcode, x[0], held);
    if (opcode == Opcode::not_equal) return f_.node("Not", {f_.node("Equal", x)});
    if (opcode == Opcode::floor_remainder) return divided(x[0], x[1], held).remainder;
    if (opcode == Opcode::floor_quotient) return divided(x[0], x[1], held).quotient;
    if (opcode == Opcode::truncated_remainder) return truncated(x[0], x[1], held).remainder;
    if (opcode == Opcode::truncated_quotient) return truncated(x[0], x[1], held).quotient;
    if (opcode == Opcode::logarithm_of_next) return logarithm_of_next(x[0], held);
    if (opcode == Opcode::exponential_less_one) return exponential_less_one(x[0], held);
    ensure(is_shift(opcode), "each primitive has an ONNX form");
    return shifted(x[0], x[1], 8 * size_of(given), opcode == Opcode::shift_left);
  }

  // Spelled out, since the node Gelu came only with opset 20.
  std::string gelu(Opcode opcode, const std::string& x, DType dtype) {
    const auto times = [&](const std::string& value, double factor) {
      return f_.node("Mul", {value, f_.scalar(factor, dtype)});
    };
    std::string curve;
    if (opcode == Opcode::gelu) {
      curve = f_.node("Erf", {times(x, std::numbers::sqrt2 / 2)});
    } else {
      const std::string cubic =
          f_.node("Add", {x, f_.node("Mul", {f_.node("Mul", {times(x, 0.044715), x}), x})});
      curve = f_.node("Tanh", {times(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
    }
    const std::string half = times(x, 0.5);
    return f_.node("Mul", {half, f_.node("Add", {f_.scalar(1, dtype), curve})});
  }

  // Near 0, these two are hyperbolic functions, which keep the digits that adding 1 would lose.
  std::string near_zero(const std::string& x, DType dtype, const std::string& near,
                        const std::string& far) {
    return f_.node("Where",
                   {f_.node("Less", {f_.node("Abs", {x}), f_.scalar(0.5, dtype)}), near, far});
  }

  std::string logarithm_of_next(const std::string& x, DType dtype) {
    const std::string two = f_.scalar(2, dtype);
    const std::string half = f_.node("Atanh", {f_.node("Div", {x, f_.node("Add", {x, two})})});
    return near_zero(x, dtype, f_.node("Mul", {half, two}),
                     f_.node("Log", {f_.node("Add", {x, f_.scalar(1, dtype)})}));
  }

  std::string exponential_less_one(const std::string& x, DType dtype) {
    const std::string half = f_.node("Mul", {x, f_.scalar(0.5, dtype)});
    const std::string product = f_.node("Mul", {f_.node("Sinh", {half}), f_.node("Exp", {half})});
    return near_zero(x, dtype, f_.node("Add", {product, product}),
                     f_.node("Sub", {f_.node("Exp", {x}), f_.scalar(1, dtype)}));
  }

  // Runtimes differ in whether a largest element is NaN.
  std::string reduced(Opcode opcode, const std::string& operand, DType dtype) {
    const std::string rows = f_.node("Expand", {operand, f_.numbers(whole_)});
    const std::string last = f_.numbers({whole_.size() - 1});
    std::string result = f_.node(facts_of(opcode).onnx, {rows, last});
    if (opcode < Opcode::reduce_max || !is_float(dtype)) return result;
    const std::string has_nan =
        f_.node("ReduceMax", {f_.cast(f_.node("IsNaN", {rows}), f32), last});
    return f_.node("Where", {f_.cast(has_nan, boolean), f_.scalar(NAN, dtype), result});
  }

  struct Division {
    std::string quotient;
    std::string remainder;
  };

  // The division that rounds towards zero, which is all that ONNX has for every type.
  Division truncated(const std::string& a, const std::string& b, DType dtype) {
    const std::string by_zero = f_.node("Equal", {b, f_.scalar(0, dtype)});
    if (is_float(dtype)) {
      const std::string rest = f_.node("Mod", {a, b}, {{"fmod", 1}});
      const std::string near = f_.node("Round", {f_.node("Div", {f_.node("Sub", {a, rest}), b})});
      return {f_.node("Where", {by_zero, f_.node("Div", {a, b}), near}), rest};
    }
    // Dividing by 0, or the lowest integer by -1, would stop the runtime.
    const std::string is_odd_one =
        f_.node("Or", {by_zero, f_.node("Equal", {b, f_.scalar(-1, dtype)})});
    const std::string by = f_.node("Where", {is_odd_one, f_.scalar(1, dtype), b});
    const std::string near = f_.node("Div", {a, by});
    const std::string rest = f_.node("Sub", {a, f_.node("Mul", {near, by})});
    return {f_.node("Where", {is_odd_one, f_.node("Mul", {a, b}), near}), rest};
  }

  // The division that rounds down.
  Division divided(const std::string& a, const std::string& b, DType dtype) {
    const std::string zero = f_.scalar(0, dtype);
    const Division towards_zero = truncated(a, b, dtype);
    const std::string& near = towards_zero.quotient;
    const std::string& rest = towards_zero.remainder;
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
  Shape whole_;
  std::vector<TypedName> values_;
  std::map<std::int64_t, double> reals_;
};

}  // namespace

std::vector<std::string> formula_in_onnx(OnnxForm& form, const Formula& formula,
                                         const std::vector<TypedName>& inputs,
                                         const std::vector<DType>& types, const Shape& whole) {
  FormulaWriter writer(form, inputs, whole);
  for (const Instruction& step : formula.instructions) writer.add(step);
  Names results;
  for (std::size_t i = 0; i < types.size(); ++i)
    results.push_back(writer.as(formula.results.at(i), types[i]));
  return results;
}

}  // namespace opweld

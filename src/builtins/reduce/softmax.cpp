#include <array>
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/floats.hpp"
#include "builtins/row_math.hpp"
#include "core/integer.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

int softmax_axis(const Arguments& arguments) {
  return static_cast<int>(axis_index(arguments.attr<int>("axis"), arguments.input("x").rank()));
}

void softmax_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"), {softmax_axis(f)});
  const Scalar x = cast(f.load("x", at), f32);
  const Scalar peak = row_max(x);
  const Scalar weight = exp(x - where(peak == -HUGE_VAL, 0, peak));
  f.store("y", at, weight * where(peak == -HUGE_VAL, 0, 1 / row_sum(weight)));
}

void log_softmax_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"), {softmax_axis(f)});
  const Scalar x = cast(f.load("x", at), f32);
  const Scalar shifted = x - row_max(x);
  // The largest element's term, which is 1, is left out of the sum, so that a result near 0 keeps
  // its digits.
  const Scalar is_peak = cast(shifted == 0, f32);
  f.store("y", at, shifted - log1p(row_sum(exp(shifted) * (1 - is_peak)) + (row_sum(is_peak) - 1)));
}

void softmax_of_last_axis(Tactic& t) {
  t.guard(softmax_axis(t) == t.input("x").rank() - 1);
  t.callback([](const Call& call) {
    const View& x = call.input("x");
    const std::int64_t width = x.dim(-1);
    for_each_row(call, {x.size() / width, width}, [&](const Extents& at) {
      thread_local std::array<std::vector<float>, 2> scratch;
      const Floats result(call.output("y"), at[0] * width, 1, width, width, scratch[0]);
      std::fill_n(result.data, width, 0);
      row_math().softmax(result.data, read_floats(x, at[0] * width, width, scratch[1]), width);
      result.store();
    });
  });
}

// ONNX's own gives NaN for a row that is all minus infinity.
std::string softmax_in_onnx(OnnxForm& f) {
  const DType dtype = f.output().dtype;
  const std::string is_hidden = f.node("Equal", {f.tensor_as("x", f32), f.scalar(-HUGE_VAL, f32)});
  const std::string all_hidden =
      f.node("ReduceMin", {f.cast(is_hidden, f32), f.numbers({f.attr<int>("axis")})});
  return f.node("Where", {f.cast(all_hidden, boolean), f.scalar(0, dtype),
                          f.node("Softmax", {f.tensor("x")}, {{"axis", f.attr("axis")}})});
}

}  // namespace

void declare_softmax(PackBuilder& pack) {
  with_onnx(
      [](OnnxForm& f) {
        return f.node("LogSoftmax", {f.tensor("x")}, {{"axis", f.attr("axis")}});
      },
      pack.op("log_softmax"))
      .doc("The logarithm of softmax, also where that is too small for its type.")
      .input("x", model_floats())
      .attr<int>("axis", -1)
      .output_like("y", "x")
      .formula(log_softmax_formula)
      .example({{"x", {some("rows", 9), some("width", 700)}}});
  with_onnx(softmax_in_onnx, pack.op("softmax"))
      .trait(Trait::bounded)
      .doc("exp(x) over its sum along an axis. A row that is all minus infinity gives zeros.")
      .input("x", model_floats())
      .attr<int>("axis", -1)
      .output_like("y", "x")
      .cpu("vectors", softmax_of_last_axis)
      .formula(softmax_formula)
      .example({{"x", {some("rows", 9), some("width", 700)}}})
      .example({{"x", {2, some("length", 40), 3}}}, {{"axis", 1}});
}

}  // namespace opweld

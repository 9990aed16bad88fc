#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

void arange_shapes(Signature& s) {
  const Shape& range = s.input("range").values();
  const auto step = s.attr<std::int64_t>("step");
  if (range.size() != 2 || step == 0)
    fail("range must be [start, stop], and step not 0; they are {} and {}", range, step);
  s.output("y", i64, {max(cdiv(range[1] - range[0], step), 0)});
}

void arange_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"));
  f.store("y", at,
          cast(value_of(f.input("range").values()[0] + at[0] * f.attr<std::int64_t>("step")), i64));
}

std::string arange_in_onnx(OnnxForm& f) {
  const Shape& range = f.input("range").values();
  const auto number = [&](const Dim& value) { return f.node("Squeeze", {f.numbers({value})}); };
  return f.node("Range",
                {number(range[0]), number(range[1]), number(f.attr<std::int64_t>("step"))});
}

}  // namespace

void declare_arange(PackBuilder& pack) {
  with_onnx(arange_in_onnx, pack.op("arange"))
      .doc("Every step-th i64 of [start, stop).")
      .shape_input("range")
      .attr<std::int64_t>("step", 1)
      .output("y")
      .shapes(arange_shapes)
      .formula(arange_formula)
      .example({{"range", {3, 300}}}, {{"step", 2}});
}

}  // namespace opweld

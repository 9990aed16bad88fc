// A GEMM whose input was dequantised about a zero point gets a symmetric input, with the difference
// in its bias. It can then be a GEMM of 8 bits.
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

Outcome without_zero_point(const Match& match) {
  Editor& editor = match.editor;
  const std::optional<WithNumber> scaled = with_number(editor, match["x"], "multiply");
  if (!scaled || editor.operand(match["x"]).dtype != f32) return {};
  const WithNumber centred =
      with_number(editor, scaled->value, "subtract").value_or(WithNumber{scaled->value, 0});
  const GraphData::Node* widened = made_by(editor, centred.value, "cast");
  if (widened == nullptr) return {};
  Writer writer(editor, match.root);
  const Expr steps = writer[widened->input("x")];
  const Expr weight = writer[match["steps"]];
  const Expr scales = writer[match["scale"]];
  if ((steps.dtype() != u8 && steps.dtype() != i8) || weight.dtype() != i8) return {};
  if (scales.rank() > 0 && !identical(scales.dim(-1), 1))
    return declined("its weight has no one scale for each row");

  const double excess = steps.dtype() == u8 ? centred.number - 128 : centred.number;
  const Expr sums =
      writer.call("integer_linear", {writer.number(1, i8).broadcast({weight.dim(1)}), weight});
  const Expr shift = sums.cast(f32) * scales.flatten() * (-excess * scaled->number);
  GraphData::Node linear = match.root;
  linear.input("x") =
      writer.call("dequantize", {steps.as_signed(), Element(scaled->number).beside(shift)}).id();
  linear.input("bias") =
      (linear.input("bias") < 0 ? shift : shift + writer[linear.input("bias")]).id();
  editor.replace(match.root, std::move(linear));
  return fired();
}

}  // namespace

Rules zero_point_rules() {
  using namespace pattern;
  const Term weight = op("dequantize", {{"x", constant("steps")}, {"scale", constant("scale")}});
  return {{"zero point into bias", op("linear", {{"x", any("x")}, {"weight", weight}}),
           without_zero_point}};
}

}  // namespace opweld

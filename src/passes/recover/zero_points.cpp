// A GEMM whose input was dequantised about a zero point gets a symmetric input, with the difference
// in its bias. It can then be a GEMM of 8 bits. A GEMM of integers whose sums become floats gives
// floats at once, so that the terms for its zero points join its epilogue.
#include "builtins/gemm/gemm.hpp"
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

// The GEMM at the start of some subtractions, each of which only the next reads; or null.
const GraphData::Node* integer_gemm_under(const Editor& editor, int value) {
  const GraphData::Node* node =
      editor.of(value).size() == 1 ? made_by(editor, value, "subtract|integer_linear") : nullptr;
  return node != nullptr && node->is("subtract") ? integer_gemm_under(editor, node->input("a"))
                                                 : node;
}

Expr as_floats(Writer& writer, const Editor& editor, int value) {
  const GraphData::Node& node = *editor.source(value);
  if (node.is("subtract"))
    return as_floats(writer, editor, node.input("a")) - writer[node.input("b")].cast(f32);
  return writer.call(
      "quantized_linear",
      {writer[node.input("x")], writer[node.input("weight")], {}, writer.number(1, f32)});
}

Outcome sum_as_floats(const Match& match) {
  const GraphData::Node* gemm = integer_gemm_under(match.editor, match["sums"]);
  if (gemm == nullptr || match.editor.operand(match.root.outputs[0]).dtype != f32) return {};
  const Dim depth = match.editor.operand(gemm->input("x")).shape.back();
  if (!match.editor.value(gemm->input("weight")).is_constant() ||
      match.editor.value(gemm->input("x")).is_constant() || depth.min() < 1 ||
      depth.max() > max_integer_depth)
    return {};
  Writer writer(match.editor, match.root);
  return writer.replace_with(as_floats(writer, match.editor, match["sums"]));
}

}  // namespace

Rules zero_point_rules() {
  using namespace pattern;
  const Term weight = op("dequantize", {{"x", constant("steps")}, {"scale", constant("scale")}});
  return {{"zero point into bias", op("linear", {{"x", any("x")}, {"weight", weight}}),
           without_zero_point},
          {"integer sums as floats", op("cast", {{"x", any("sums")}}), sum_as_floats}};
}

}  // namespace opweld

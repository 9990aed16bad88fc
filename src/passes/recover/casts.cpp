// An export in 16 bits may widen the operands of one operation, and round its result at once. A
// formula does just that anyway, and other rules know the operation only without the casts.
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

Outcome without_casts(const Match& match) {
  Editor& editor = match.editor;
  const DType narrow = editor.operand(match.root.outputs[0]).dtype;
  GraphData::Node operation = match.node("wide");
  if ((narrow != f16 && narrow != bf16) || editor.operand(match["wide"]).dtype != f32) return {};
  for (int& input : operation.inputs) {
    const GraphData::Node* cast = made_by(editor, input, "cast");
    if (cast == nullptr || editor.operand(cast->input("x")).dtype != narrow) return {};
    input = cast->input("x");
  }
  editor.replace(match.root, std::move(operation));
  return fired();
}

}  // namespace

Rules cast_rules() {
  using namespace pattern;
  return {{"arithmetic between casts",
           op("cast", {{"x", once(op("add|subtract|multiply|divide").as("wide"))}}),
           without_casts}};
}

}  // namespace opweld

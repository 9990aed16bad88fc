// A `matmul` by a constant matrix is a `linear`, so it gets every rule and tactic that one does.
#include "builtins/arrangement.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

// It shares the constant's memory, so a tied weight that was transposed comes back as itself.
int transposed_constant(Editor& editor, int value) {
  const GraphData::Value& constant = editor.value(value);
  if (constant.operand.shape.empty()) return value;
  Tensor tensor = constant.parts.size() == 1 ? constant.parts[0] : tensor_of(constant);
  if (tensor.shape().size() == 1) tensor = tensor.reshape({1, tensor.shape()[0]});
  return editor.graph().add_value(
      constant_of(tensor.permute({1, 0}), constant.operand.dtype, constant.name));
}

Outcome as_linear(const Match& match, int weight) {
  GraphData::Node linear = match.editor.graph().make_node(
      "", "linear", {match.root.input("a"), weight}, match.root.attributes);
  linear.name = match.root.name;
  linear.layer = match.root.layer;
  linear.origin = match.root.definition->name();
  match.editor.replace(match.root, std::move(linear));
  return fired();
}

Outcome of_constant(const Match& match) {
  if (match.editor.operand(match["b"]).shape.size() != 2)
    return declined("b is a batch of matrices");
  return as_linear(match, transposed_constant(match.editor, match["b"]));
}

Outcome of_dequantized(const Match& match) {
  Editor& editor = match.editor;
  if (editor.operand(match["steps"]).shape.size() != 2 ||
      editor.operand(match["scale"]).shape.size() > 2)
    return declined("b is a batch of matrices");
  const std::vector inputs{transposed_constant(editor, match["steps"]),
                           transposed_constant(editor, match["scale"])};
  return as_linear(match, editor.add(match.root, "dequantize", inputs, match.node("b").attributes));
}

}  // namespace

Rules matmul_rules() {
  using namespace pattern;
  const Term dequantized =
      op("dequantize", {{"x", constant("steps")}, {"scale", constant("scale")}});
  return {{"matmul by a quantised constant", op("matmul", {{"b", dequantized.as("b")}}),
           of_dequantized},
          {"matmul by a constant", op("matmul", {{"b", constant("b")}}), of_constant}};
}

}  // namespace opweld

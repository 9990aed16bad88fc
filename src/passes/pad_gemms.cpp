// Tensor cores want rows that fill multiples of 16 bytes. A large GEMM or convolution with other
// widths gets zeros in its weight and its input, or more outputs that are then sliced off. Either
// costs at most one copy of an activation, which a neighbouring formula often makes anyway.
// The heads of a long attention are padded likewise.
#include <cmath>

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "graph/writer.hpp"
#include "passes/formula_node.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

int channel_axis(const Node& gemm) { return gemm.is("conv2d") ? 1 : -1; }

Tensor zeros_like(const Operand& constant, int axis, std::int64_t extent) {
  Extents shape = evaluate(constant.shape, {});
  shape[axis] = extent;
  return Tensor::of<float>({}, {0}).broadcast_to(shape);
}

// Whether the GEMM is large enough for a copy to be a small part of it.
bool is_worth_padding(const Editor& editor, const Node& gemm, int other_axis) {
  const Shape& weight = editor.operand(gemm.input("weight")).shape;
  const bool is_plain = !gemm.is("conv2d") || (gemm.attributes.at("groups").as<int>() == 1 &&
                                               !gemm.attributes.at("transposed").as<bool>());
  const double each =
      typical_volume(editor.graph(), weight) / typical_volume(editor.graph(), {weight[0]});
  const double results = typical_volume(editor.graph(), editor.operand(gemm.outputs[0]).shape);
  const double reuse = other_axis == 0 ? static_cast<double>(weight[0].value()) : each;
  return is_plain && results * each >= 0x1p25 && reuse >= 64;
}

Outcome pad_depth(const Match& match) {
  Editor& editor = match.editor;
  const GraphData::Value weight = editor.value(match["weight"]);
  const std::int64_t depth = weight.operand.shape[1].value();
  const std::int64_t padded = round_up(depth, 16 / size_of(weight.operand.dtype));
  if (padded == depth || 2 * depth < padded || !is_worth_padding(editor, match.root, 0)) return {};
  const Tensor wider = zeros_like(weight.operand, 1, padded).converted(weight.operand.dtype);
  copy_elements(wider.slice(1, 0, depth).view(), tensor_of(weight).view());
  Writer writer(editor, match.root);
  Node gemm = match.root;
  gemm.input("x") = writer[gemm.input("x")].pad(channel_axis(gemm), 0, padded - depth, 0).id();
  gemm.input("weight") = writer.constant(wider, weight.name).id();
  editor.replace(match.root, std::move(gemm));
  return fired();
}

int with_more_rows(GraphData& graph, int constant, std::int64_t rows) {
  GraphData::Value longer = graph.values[constant];
  Shape shape = longer.operand.shape;
  longer.parts.push_back(zeros_like(longer.operand, 0, rows - shape[0].value()));
  shape[0] = rows;
  longer.operand = dense_operand(longer.operand.dtype, shape);
  return graph.add_value(std::move(longer));
}

Outcome pad_columns(const Match& match) {
  Editor& editor = match.editor;
  GraphData& graph = editor.graph();
  const int weight = match["weight"];
  const int bias = match.root.input("bias");
  const std::int64_t columns = editor.operand(weight).shape[0].value();
  const std::int64_t padded = round_up(columns, 8);
  if (padded == columns || (bias >= 0 && !editor.value(bias).is_constant()) ||
      !is_worth_padding(editor, match.root, 1))
    return {};
  // A table that is tied to the weight is still stored once.
  const Node* earliest = &match.root;
  for (const Use& use : editor.of(weight)) {
    if (use.node != nullptr && editor.precedes(use.node, earliest)) earliest = use.node;
  }
  Node gemm = match.root;
  gemm.outputs.clear();
  gemm.input("weight") = with_more_rows(graph, weight, padded);
  if (bias >= 0) gemm.input("bias") = with_more_rows(graph, bias, padded);
  const int range = graph.add_shape({0, columns});
  const bool is_tied = std::ranges::any_of(editor.of(weight), [](const Use& use) {
    return use.node != nullptr && use.node->is("gather");
  });
  if (is_tied)
    editor.replace_value(
        weight, editor.add(*earliest, "slice", {gemm.input("weight"), range}, {{"axis", 0}}));
  const int axis = channel_axis(gemm);
  const int all = editor.insert(match.root, std::move(gemm)).outputs[0];
  graph.values[all].narrowed_in = graph.values[match.root.outputs[0]].narrowed_in;
  editor.replace(match.root,
                 graph.make_node(match.root.layer, "slice", {all, range}, {{"axis", axis}}));
  return fired();
}

// On short sequences, the four copies would cost more than the kernel gains.
Outcome pad_heads(const Match& match) {
  Editor& editor = match.editor;
  Node attention = match.root;
  Writer writer(editor, match.root);
  const Expr q = writer[attention.input("q")];
  const auto is_long = [&](const char* name) {
    return typical_volume(editor.graph(), {writer[attention.input(name)].dim(2)}) >= 512;
  };
  if (editor.target().architecture != 90 || q.dtype() == f32 || !q.dim(3).is_constant() ||
      q.dim(3).value() % 8 == 0 || !is_long("q") || !is_long("k"))
    return {};
  const std::int64_t size = q.dim(3).value();
  for (const char* name : {"q", "k", "v"})
    attention.input(name) =
        writer[attention.input(name)].pad(3, 0, round_up(size, 8) - size, 0).id();
  if (attention.attributes.at("scale").as<double>() == 0)
    attention.attributes["scale"] = 1 / std::sqrt(size);
  attention.outputs.clear();
  const int wide = editor.insert(match.root, std::move(attention)).outputs[0];
  return writer.replace_with(writer[wide].slice(3, 0, size));
}

}  // namespace

Rules head_rules() {
  return {{"pad an attention's heads", pattern::op("attention|fused_attention"), pad_heads}};
}

Rules width_rules() {
  using namespace pattern;
  return {{"pad a GEMM's depth", op("linear|conv2d", {{"weight", constant("weight")}}), pad_depth},
          {"pad a GEMM's columns",
           op("linear|conv2d", {{"weight", constant("weight")}, {"residual", omitted()}}),
           pad_columns}};
}

}  // namespace opweld

// GEMMs of one input, such as attention's query, key and value, become one wider GEMM.
#include "core/text.hpp"
#include "core/wire.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// The inputs that have something for each column of the result.
bool is_joined(const Editor& editor, const Node& gemm, std::size_t position) {
  const Schema& schema = gemm.definition->schema();
  if (position == schema.input_position("bias")) return true;
  return position > 0 && position < schema.inputs.size() && gemm.inputs[position] >= 0 &&
         !editor.operand(gemm.inputs[position]).shape.empty();
}

// A GEMM with no bias adds zeros to those of the others. -1 if none has one.
int joined_constant(GraphData& graph, const std::vector<Node*>& group, std::size_t position) {
  const auto given =
      std::ranges::find_if(group, [&](const Node* node) { return node->inputs[position] >= 0; });
  if (given == group.end()) return -1;
  GraphData::Value joined = graph.values[(*given)->inputs[position]];
  joined.parts.clear();
  Shape shape = joined.operand.shape;
  shape[0] = 0;
  for (const Node* node : group) {
    const Dim columns = graph.values[node->input("weight")].operand.shape[0];
    if (const int own = node->inputs[position]; own >= 0) {
      std::ranges::copy(graph.values[own].parts, std::back_inserter(joined.parts));
    } else {
      joined.parts.push_back(Tensor::of<float>({}, {0}).broadcast_to({columns.value()}));
    }
    shape[0] = shape[0] + columns;
  }
  joined.operand = dense_operand(joined.operand.dtype, shape);
  return graph.add_value(std::move(joined));
}

// The layers' common path, then their own names: `attention.self.query+key+value`.
std::string packed_layer(const std::vector<Node*>& group) {
  std::string layer = group[0]->layer;
  for (const Node* node : std::span(group).subspan(1)) {
    if (!node->layer.empty()) layer += "+" + node->layer.substr(node->layer.rfind('.') + 1);
  }
  return layer;
}

Outcome pack_siblings(const Match& match) {
  Editor& editor = match.editor;
  const std::string key = packing_key(editor, match.root);
  std::vector<Node*> group;
  for (const Use& use : editor.of(match.root.input("x"))) {
    if (!key.empty() && use.node != nullptr && use.position == 0 &&
        packing_key(editor, *use.node) == key)
      group.push_back(use.node);
  }
  if (group.size() < 2) return {};
  std::ranges::stable_sort(group,
                           [&](const Node* a, const Node* b) { return editor.precedes(a, b); });
  pack_linears(editor, group);
  return fired();
}

}  // namespace

std::string packing_key(const Editor& editor, const Node& node) {
  if (!node.is("linear|quantized_linear") || (node.is("linear") && node.input("residual") >= 0))
    return "";
  if (node.epilogue && node.epilogue->is_paired) return "";
  // A width that would put the next GEMM's columns off a 16-byte boundary is left alone.
  const GraphData::Value& weight = editor.value(node.input("weight"));
  if (!weight.is_constant() ||
      weight.operand.shape[0].value() * size_of(weight.operand.dtype) % 16 != 0)
    return "";
  std::string key = node.definition->name() + (node.epilogue ? wire::encode(*node.epilogue) : "");
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const int input = node.inputs[i];
    if (i > 0 && input >= 0 &&
        (!editor.value(input).is_constant() ||
         (!is_joined(editor, node, i) && !editor.operand(input).shape.empty())))
      return "";
    key += is_joined(editor, node, i) ? " joined" : formatted(" {}", input);
  }
  return key + join(node.attributes, " ", [](const auto& entry) { return entry.second; });
}

void pack_linears(Editor& editor, const std::vector<Node*>& group) {
  GraphData& graph = editor.graph();
  const Node& first = *group[0];
  Node packed =
      graph.make_node(packed_layer(group), first.definition, first.inputs, first.attributes);
  packed.epilogue = first.epilogue;
  if (first.epilogue) packed.origin = first.origin;
  for (std::size_t i = 0; i < packed.inputs.size(); ++i) {
    if (is_joined(editor, first, i)) packed.inputs[i] = joined_constant(graph, group, i);
  }
  const int all = editor.insert(first, std::move(packed)).outputs[0];
  Dim start;
  for (Node* node : group) {
    const Dim stop = start + editor.operand(node->input("weight")).shape[0];
    const int columns = graph.add_shape({std::exchange(start, stop), stop});
    editor.replace(*node, graph.make_node(node->layer, "slice", {all, columns}, {{"axis", -1}}));
  }
}

Rules packing_rules() {
  return {{"pack GEMMs of one input", pattern::op("linear|quantized_linear"), pack_siblings}};
}

}  // namespace opweld

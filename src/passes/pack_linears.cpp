#include <algorithm>

#include "core/text.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

constexpr std::size_t linear_weight = 1;
constexpr std::size_t linear_bias = 2;
constexpr std::size_t linear_scale = 3;  // Or the residual.

// Gemms pack if their keys are equal. One does not if its weight or bias is computed, or if its
// width would put the next GEMM's columns off a 16-byte boundary.
std::string packing_key(const GraphData& graph, const Node& node) {
  if (!node.is("linear") && !node.is("quantized_linear")) return "";
  if (!graph.values[node.inputs[linear_weight]].is_constant()) return "";
  // One scale for all columns must be the same; those for each column are joined.
  const GraphData::Value* scales =
      node.inputs[linear_scale] >= 0 ? &graph.values[node.inputs[linear_scale]] : nullptr;
  if (scales != nullptr && (!scales->is_constant() || node.is("linear"))) return "";
  if (node.inputs[linear_bias] >= 0 && !graph.values[node.inputs[linear_bias]].is_constant())
    return "";
  const Operand& matrix = graph.values[node.inputs[linear_weight]].operand;
  if (matrix.shape[0].value() * size_of(matrix.dtype) % 16 != 0) return "";
  return formatted(
      "{} {} {} {}", node.inputs[0],
      scales != nullptr && scales->operand.shape.empty() ? node.inputs[linear_scale] : -1,
      node.inputs[linear_bias] >= 0,
      join(node.attributes, " ", [](const auto& entry) { return entry.second; }));
}

int joined_constant(GraphData& graph, const std::vector<Node>& group, std::size_t input) {
  const int first = group[0].inputs[input];
  if (first < 0 || graph.values[first].operand.shape.empty()) return first;
  GraphData::Value joined = graph.values[first];
  Shape shape = joined.operand.shape;
  for (auto node = group.begin() + 1; node != group.end(); ++node) {
    const GraphData::Value& next = graph.values[node->inputs[input]];
    joined.parts.insert(joined.parts.end(), next.parts.begin(), next.parts.end());
    shape[0] = shape[0] + next.operand.shape[0];
  }
  joined.operand = dense_operand(joined.operand.dtype, shape);
  return graph.add_value(std::move(joined));
}

// The layers' common path, then their own names: `attention.self.query+key+value`.
std::string packed_layer(const std::vector<Node>& group) {
  std::string layer = layer_of(group[0]);
  for (auto node = group.begin() + 1; node != group.end(); ++node) {
    const std::string next = layer_of(*node);
    if (!next.empty()) layer += "+" + next.substr(next.rfind('.') + 1);
  }
  return layer;
}

void append_packed(GraphData& graph, const std::vector<Node>& group) {
  std::vector inputs{group[0].inputs[0]};
  while (inputs.size() < group[0].inputs.size())
    inputs.push_back(joined_constant(graph, group, inputs.size()));
  const int packed =
      graph.append(packed_layer(group), group[0].definition->schema().id.short_name(), inputs,
                   group[0].attributes);
  Dim start;
  for (const Node& node : group) {
    const Dim stop = start + graph.values[node.inputs[linear_weight]].operand.shape[0];
    const int range =
        graph.add_value({"columns", shape_operand({std::exchange(start, stop), stop})});
    Node slice = graph.make_node(layer_of(node), builtins().op("slice").definition(),
                                 {packed, range}, {{"axis", -1}});
    slice.outputs = node.outputs;
    graph.resolve(slice);
    graph.nodes.push_back(std::move(slice));
  }
}

}  // namespace

void pack_linears(GraphData& graph) {
  std::map<std::string, std::vector<Node>> groups;
  for (const Node& node : graph.nodes) {
    if (const std::string key = packing_key(graph, node); !key.empty()) groups[key].push_back(node);
  }
  for (Node& node : std::exchange(graph.nodes, {})) {
    const std::vector<Node>& group = groups[packing_key(graph, node)];
    if (group.size() < 2) {
      graph.nodes.push_back(std::move(node));
    } else if (group[0].name == node.name) {
      append_packed(graph, group);
    }
  }
}

}  // namespace opweld

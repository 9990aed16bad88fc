#include "builtins/arrangement.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// The filter's height and width, if its windows cover the image exactly once.
std::optional<Axes> patch_of(const GraphData& graph, const Node& node) {
  if (!node.is("conv2d") || node.inputs[3] >= 0 || !graph.values[node.inputs[1]].is_constant())
    return std::nullopt;
  const auto pair = [&](const char* name) {
    const auto given = node.attributes.at(name).as<Axes>();
    return Axes{given.front(), given.back()};
  };
  const Shape& x = graph.values[node.inputs[0]].operand.shape;
  const Shape& weight = graph.values[node.inputs[1]].operand.shape;
  const Axes patch{weight[2].value(), weight[3].value()};
  const bool tiles = pair("stride") == patch && pair("padding") == Axes{0, 0} &&
                     pair("dilation") == Axes{1, 1} &&
                     (x[2] % patch[0] == 0 && x[3] % patch[1] == 0).always();
  const bool is_plain =
      node.attributes.at("groups").as<int>() == 1 && !node.attributes.at("transposed").as<bool>();
  return tiles && is_plain && weight[1].value() < patch[1] ? std::optional(patch) : std::nullopt;
}

}  // namespace

void patches_to_gemm(GraphData& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const std::optional<Axes> patch = patch_of(graph, node);
    if (!patch) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const std::string layer = layer_of(node);
    const auto reshaped = [&](int value, const Shape& shape) {
      return graph.append(layer, "reshape",
                          {value, graph.add_value({"shape", shape_operand(shape)})});
    };
    const Shape x = graph.values[node.inputs[0]].operand.shape;
    const Shape y = graph.values[node.outputs[0]].operand.shape;
    const Dim depth = x[1] * (*patch)[0] * (*patch)[1];
    const int cut = reshaped(node.inputs[0], {x[0], x[1], y[2], (*patch)[0], y[3], (*patch)[1]});
    const int rows =
        reshaped(graph.append(layer, "transpose", {cut}, {{"order", Axes{0, 2, 4, 1, 3, 5}}}),
                 {x[0], y[2], y[3], depth});
    const int gemm = graph.append(
        layer, "linear", {rows, reshaped(node.inputs[1], {y[1], depth}), node.inputs[2]},
        {{"activation", node.attributes.at("activation")}, {"tf32", node.attributes.at("tf32")}});
    graph.append(layer, "transpose", {gemm}, {{"order", Axes{0, 3, 1, 2}}});
    graph.nodes.back().outputs = node.outputs;
  }
}

}  // namespace opweld

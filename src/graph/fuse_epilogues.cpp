#include "graph/fusion.hpp"
#include "graph/passes.hpp"
#include "ops/activations.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// A product that ends with its own sum, so that something can be put after it.
const Node* plain_product(const Fusion& fusion, int value) {
  for (const char* name : {"linear", "quantized_linear", "conv2d"}) {
    const Node* product = fusion.sole_source(value, name);
    if (product == nullptr || product->attributes.at("activation") != Attribute("none")) continue;
    // A result of 8 bits is scaled and rounded after the epilogue.
    const auto to = product->attributes.find("to");
    if (to == product->attributes.end() || size_of(parse_dtype(to->second.data)) > 1)
      return product;
  }
  return nullptr;
}

// A residual has the product's shape, and a bias its last axis, unless it is a convolution.
void absorb_addend(const Fusion& fusion, Node& sum) {
  for (const int side : {0, 1}) {
    const Node* product = plain_product(fusion, sum.inputs[side]);
    if (product == nullptr) continue;
    for (const char* role : {"bias", "residual"}) {
      if (product->is(role == std::string_view("bias") ? "conv2d" : "quantized_linear")) continue;
      Node fused = *product;
      int& input = fused.inputs[product->definition->schema().input_position(role)];
      if (std::exchange(input, sum.inputs[1 - side]) < 0 &&
          fusion.try_replace(sum, fused, *product))
        return;
    }
  }
}

void absorb_activation(const Fusion& fusion, Node& node, std::string_view name) {
  const Node* product = plain_product(fusion, node.inputs[0]);
  if (product == nullptr) return;
  Node fused = *product;
  fused.attributes["activation"] = std::string(name);
  fusion.try_replace(node, fused, *product);
}

// The graph may have given a product an activation that only its plain kernel computes.
void split_activations(GraphData& graph, const Target& target) {
  const Fusion fusion(graph, target);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool is_split = node.is("linear") &&
                          node.attributes.at("activation") != Attribute("none") &&
                          !fusion.has_tuned_tactic(node);
    if (!is_split) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const std::string activation = std::exchange(node.attributes.at("activation"), "none").data;
    const std::vector<int> outputs = std::exchange(node.outputs, {});
    graph.resolve(node);
    graph.nodes.push_back(node);
    graph.append(layer_of(node), activation, node.outputs);
    graph.nodes.back().outputs = outputs;
  }
}

}  // namespace

void fuse_epilogues(GraphData& graph, const Target& target) {
  split_activations(graph, target);
  const Fusion fusion(graph, target);
  for (Node& node : graph.nodes) {
    if (node.is("add")) absorb_addend(fusion, node);
    for (const Activation& activation : activations()) {
      if (node.is(activation.name)) absorb_activation(fusion, node, activation.name);
    }
  }
  prune(graph);
}

}  // namespace opweld

#include "builtins/activations.hpp"
#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// A GEMM that ends with its own sum, so that something can be put after it.
const Node* plain_gemm(const Fusion& fusion, int value) {
  for (const char* name : {"linear", "quantized_linear", "conv2d"}) {
    const Node* gemm = fusion.sole_source(value, name);
    if (gemm == nullptr || gemm->attributes.at("activation") != Attribute("none")) continue;
    // A result of 8 bits is scaled and rounded after the epilogue.
    const auto to = gemm->attributes.find("to");
    if (to == gemm->attributes.end() || size_of(parse_dtype(to->second.data)) > 1) return gemm;
  }
  return nullptr;
}

// A residual has the GEMM's shape, and a bias its last axis, unless it is a convolution.
void absorb_addend(const Fusion& fusion, Node& sum) {
  for (const int side : {0, 1}) {
    const Node* gemm = plain_gemm(fusion, sum.inputs[side]);
    if (gemm == nullptr) continue;
    for (const char* role : {"bias", "residual"}) {
      if (gemm->is(role == std::string_view("bias") ? "conv2d" : "quantized_linear")) continue;
      Node fused = *gemm;
      int& input = fused.inputs[gemm->definition->schema().input_position(role)];
      if (std::exchange(input, sum.inputs[1 - side]) < 0 && fusion.try_replace(sum, fused, *gemm))
        return;
    }
  }
}

void absorb_activation(const Fusion& fusion, Node& node, std::string_view name) {
  const Node* gemm = plain_gemm(fusion, node.inputs[0]);
  if (gemm == nullptr) return;
  Node fused = *gemm;
  fused.attributes["activation"] = std::string(name);
  fusion.try_replace(node, fused, *gemm);
}

// The graph may have given a GEMM an activation that only its plain kernel computes.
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

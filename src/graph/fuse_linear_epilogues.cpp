#include "graph/fusion.hpp"
#include "graph/passes.hpp"
#include "ops/activations.hpp"

namespace opweld {
namespace {

constexpr std::size_t bias = 2;

// A product that ends with its own sum, so that something can be put after it.
const GraphData::Node* plain_product(const Fusion& fusion, int value) {
  const GraphData::Node* product = fusion.sole_source(value, "linear");
  return product != nullptr && product->attributes.at("activation") == Attribute("none") ? product
                                                                                         : nullptr;
}

void absorb_bias(const Fusion& fusion, GraphData::Node& sum) {
  for (const int side : {0, 1}) {
    const GraphData::Node* product = plain_product(fusion, sum.inputs[side]);
    if (product == nullptr || product->inputs[bias] >= 0) continue;
    GraphData::Node fused = *product;
    fused.inputs[bias] = sum.inputs[1 - side];
    if (fusion.try_replace(sum, fused, *product)) return;
  }
}

void absorb_activation(const Fusion& fusion, GraphData::Node& node, std::string_view name) {
  const GraphData::Node* product = plain_product(fusion, node.inputs[0]);
  if (product == nullptr) return;
  GraphData::Node fused = *product;
  fused.attributes["activation"] = std::string(name);
  fusion.try_replace(node, fused, *product);
}

}  // namespace

void fuse_linear_epilogues(GraphData& graph, const Target& target) {
  const Fusion fusion(graph, target);
  for (GraphData::Node& node : graph.nodes) {
    if (node.is("add")) absorb_bias(fusion, node);
    for (const Activation& activation : activations()) {
      if (node.is(activation.name)) absorb_activation(fusion, node, activation.name);
    }
  }
  prune(graph);
}

}  // namespace opweld

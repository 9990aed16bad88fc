#include "builtins/quantize/quantized_results.hpp"
#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

class QuantizationFuser {
 public:
  QuantizationFuser(GraphData& graph, const Target& target)
      : graph_(graph), target_(target), fusion_(graph, target) {}

  void absorb(Node& node) {
    const GraphData::Value& scale = graph_.values[node.inputs[1]];
    if (!scale.is_constant() || !scale.operand.shape.empty()) return;
    Attributes rounding{{"to", node.attributes.at("to")},
                        {"output_scale", tensor_of(scale).to_vector<double>()[0]}};
    if (const Node* source = sole_source(node, {"quantized_linear", "hadamard"})) {
      if (!fusion_.try_replace(node, with(*source, rounding), *source) || !node.is("hadamard"))
        return;
      rounding["size"] = node.attributes.at("size");
    }
    if (!target_.is_cuda()) return;
    into_norm(node, rounding);
    if (node.is("quantize")) into_attention(node, rounding);
  }

 private:
  Node* sole_source(const Node& reader, std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (Node* source = fusion_.sole_source(reader.inputs[0], name)) return source;
    }
    return nullptr;
  }

  static Node with(Node node, const Attributes& attributes) {
    for (const auto& [name, value] : attributes) node.attributes[name] = value;
    return node;
  }

  // The norm takes over the node's output, and the node is left to be pruned.
  void into_norm(Node& node, const Attributes& rounding) {
    for (const char* name : {"layer_norm", "rms_norm"}) {
      Node* norm = fusion_.source(node.inputs[0], name);
      if (norm == nullptr || graph_.values[node.inputs[0]].operand.dtype == f32) continue;
      Node fused = with(*norm, rounding);
      fused.definition = rounded_norm();
      fused.attributes["centred"] = norm->is("layer_norm");
      fused.attributes["keeps_y"] = sole_source(node, {name}) == nullptr;
      if (!fusion_.has_tuned_tactic(fused)) return;
      fused.outputs.push_back(std::exchange(node.outputs, {})[0]);
      graph_.resolve(*norm = fused);
      return;
    }
  }

  // The views that merge the heads then show the rounded result.
  void into_attention(Node& node, const Attributes& rounding) {
    std::vector<Node*> views{&node};
    while (Node* view = sole_source(*views.back(), {"reshape", "transpose"})) views.push_back(view);
    Node* attention = sole_source(*views.back(), {"attention", "packed_attention"});
    if (attention == nullptr) return;
    if (attention->is("attention")) attention->definition = rounded_attention();
    graph_.resolve(*attention = with(*attention, rounding));
    for (std::size_t i = views.size() - 1; i > 0; --i) graph_.resolve(*views[i]);
    const std::vector<int> outputs = node.outputs;
    node = views.size() > 1 ? *views[1] : *attention;
    node.outputs = outputs;
  }

  GraphData& graph_;
  const Target& target_;
  Fusion fusion_;
};

}  // namespace

void fuse_quantization(GraphData& graph, const Target& target) {
  QuantizationFuser rounder(graph, target);
  for (Node& node : graph.nodes) {
    if (node.is("quantize")) rounder.absorb(node);
  }
  prune(graph);
}

}  // namespace opweld

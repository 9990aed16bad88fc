#include "passes/fusion.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace opweld {

std::vector<ResolvedTactic> tactics_of(const GraphData& graph, const GraphData::Node& node,
                                       const Target& target) {
  Request request = graph.request_of(node);
  request.target = target;
  return about(formatted("{} ({})", node.name, node.definition->name()),
               [&] { return node.definition->tactics(request); });
}

bool is_view(const GraphData& graph, const GraphData::Node& node, const Target& target) {
  if (node.definition->schema().is_pointwise) return false;
  const std::vector<ResolvedTactic> tactics = tactics_of(graph, node, target);
  return !tactics.empty() && tactics[0].body == ResolvedTactic::Body::view;
}

Fusion::Fusion(GraphData& graph, const Target& target)
    : graph_(graph),
      target_(target),
      readers_(graph.values.size()),
      sources_(graph.values.size(), -1) {
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int input : graph.nodes[i].inputs) {
      if (input >= 0) ++readers_[input];
    }
    for (const int output : graph.nodes[i].outputs) sources_[output] = static_cast<int>(i);
  }
  for (const GraphData::Port& port : graph.outputs) ++readers_[port.value];
}

GraphData::Node* Fusion::source(int value) const {
  if (value < 0 || value >= std::ssize(sources_) || sources_[value] < 0) return nullptr;
  return &graph_.nodes[sources_[value]];
}

GraphData::Node* Fusion::source(int value, std::string_view builtin) const {
  GraphData::Node* node = source(value);
  return node != nullptr && node->is(builtin) ? node : nullptr;
}

GraphData::Node* Fusion::sole_source(int value, std::string_view builtin) const {
  GraphData::Node* node = source(value, builtin);
  return node != nullptr && readers_[value] == 1 ? node : nullptr;
}

bool Fusion::has_tuned_tactic(const GraphData::Node& node) const {
  const std::vector<ResolvedTactic> tactics = tactics_of(graph_, node, target_);
  return std::any_of(tactics.begin(), tactics.end(),
                     [](const ResolvedTactic& tactic) { return !tactic.last_resort; });
}

// Whether it has no rule on shapes but those that `model` has.
bool Fusion::has_rules_of(const GraphData::Node& model, const ResolvedSignature& signature) const {
  return signature.constraints.empty() ||
         signature.constraints.size() <=
             model.definition->signature(graph_.request_of(model)).constraints.size();
}

bool Fusion::try_replace(GraphData::Node& node, GraphData::Node fused,
                         const GraphData::Node& model) const {
  try {
    const ResolvedSignature signature = fused.definition->signature(graph_.request_of(fused));
    const Operand& before = graph_.values[node.outputs[0]].operand;
    const Operand& after = signature.outputs[0];
    if (before.dtype != after.dtype || !identical(before.shape, after.shape) ||
        !has_rules_of(model, signature)) {
      return false;
    }
  } catch (const Error&) {
    return false;
  }
  if (!has_tuned_tactic(fused) && has_tuned_tactic(model)) return false;
  fused.outputs = node.outputs;
  node = std::move(fused);
  return true;
}

}  // namespace opweld

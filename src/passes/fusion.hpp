// What the passes that merge two nodes share.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

class Fusion {
 public:
  Fusion(GraphData& graph, const Target& target);

  /// The node that makes `value`, if any.
  GraphData::Node* source(int value) const;
  /// The same, if it is this built-in.
  GraphData::Node* source(int value, std::string_view builtin) const;
  /// The same, if only one input reads the value.
  GraphData::Node* sole_source(int value, std::string_view builtin) const;

  /// Puts `fused` in the place of `node`, unless it is invalid, gives other types or shapes, or
  /// would lose the tuned tactics that `model`, the node that it extends, has.
  bool try_replace(GraphData::Node& node, GraphData::Node fused,
                   const GraphData::Node& model) const;

  /// Whether a node has a tactic that is no last resort.
  bool has_tuned_tactic(const GraphData::Node& node) const;

 private:
  bool has_rules_of(const GraphData::Node& model, const ResolvedSignature& signature) const;

  GraphData& graph_;
  const Target& target_;
  std::vector<int> readers_;
  std::vector<int> sources_;
};

/// The tactics that a node has on a target, if its tensors are dense.
std::vector<ResolvedTactic> tactics_of(const GraphData& graph, const GraphData::Node& node,
                                       const Target& target);

/// Whether a node only shows its first input another way.
bool is_view(const GraphData& graph, const GraphData::Node& node, const Target& target);

}  // namespace opweld

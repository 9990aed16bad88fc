// What rules ask about the tactics that a node would have.
#pragma once

#include "builtins/builtins.hpp"
#include "graph/editor.hpp"

namespace opweld {

/// The tactics that a node has on a target, if its tensors are dense.
std::vector<ResolvedTactic> tactics_of(const GraphData& graph, const GraphData::Node& node,
                                       const Target& target);

/// Whether a node has a tactic that is no last resort.
bool has_tuned_tactic(const Editor& editor, const GraphData::Node& node);

/// Puts `fused` in the place of `node`, unless it is invalid, gives other types or shapes, or would
/// lose the tuned tactics that `model`, the node that it extends, has.
Outcome replace_if_as_fast(Editor& editor, GraphData::Node& node, GraphData::Node fused,
                           const GraphData::Node& model);

}  // namespace opweld

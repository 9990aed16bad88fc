// From a graph whose passes are done to steps.
#pragma once

#include "engine/plan/placement.hpp"

namespace opweld {

/// For each node, globs for the layers whose tensors it stores in 16 bits, though the model states
/// f32. A node that has any must refuse an overflow.
std::vector<std::set<std::string>> narrowed_layers_of(const GraphData& graph, const Uses& uses);

/// Gives the scheduler a graph's nodes, with what only the whole graph can tell: who reads each
/// value.
void lower_graph(GraphData& graph, Scheduler& scheduler, SharedPlacement& shared);

}  // namespace opweld

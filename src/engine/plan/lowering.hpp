// From a graph whose passes are done to steps.
#pragma once

#include "engine/plan/placement.hpp"

namespace opweld {

/// Gives the scheduler a graph's nodes, with what only the whole graph can tell: who reads each
/// value.
void lower_graph(GraphData& graph, Scheduler& scheduler, SharedPlacement& shared);

}  // namespace opweld

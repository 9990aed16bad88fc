// Keeping a graph's weights in its engine file, without keeping them twice.
#pragma once

#include "engine/plan/build.hpp"
#include "graph/saved_graph.hpp"

namespace opweld {

struct WeightHomes {
  std::map<int, SavedGraph::Home> homes;  ///< By value.
  std::map<std::int64_t, GraphData::Value>
      extras;  ///< What to write after the plan's constants, by offset.
};

/// Gives each constant that the graph reads a home: among the plan's constants if they hold it, and
/// else after them.
WeightHomes find_homes(const GraphData& graph, const BuiltPlan& built);

}  // namespace opweld

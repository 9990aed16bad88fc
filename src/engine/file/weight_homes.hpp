// Keeping a graph's weights in its engine file, without keeping them twice.
#pragma once

#include "engine/plan/build.hpp"
#include "graph/saved_graph.hpp"

namespace opweld {

struct WeightHomes {
  /// By value.
  std::map<int, SavedGraph::Home> homes;
  /// What to write after the plan's constants, by offset.
  std::map<std::int64_t, GraphData::Value> extras;
};

/// Gives each constant that the graph reads a home: among the plan's constants if they hold it, and
/// else after them.
WeightHomes find_homes(const GraphData& graph, const BuiltPlan& built);

}  // namespace opweld

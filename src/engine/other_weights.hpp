// Giving a graph other weights than those that it was written with.
#pragma once

#include "graph/graph_data.hpp"
#include "opweld/engine.hpp"

namespace opweld {

inline bool has_other_weights(const EngineOptions& options) { return options.weights.index() > 0; }

/// Puts the options' weights, if any, in the place of those in the graph's `weight_table`, or
/// merges their adapter into those. Throws, listing each name and shape that does not fit.
void take_other_weights(GraphData& graph, const EngineOptions& options);

}  // namespace opweld

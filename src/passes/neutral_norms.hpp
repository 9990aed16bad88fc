// Making the GEMMs at the ends of a stack of layers like those between, which have fused norms.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// Makes a `linear` a `normed_linear` with no norm yet. It is to be resolved again.
GraphData::Node& as_normed(GraphData::Node& gemm);

/// Where at least half of the GEMMs of one shape read or measure a norm, the others get one that
/// changes nothing. Any of `gemms` must be able to be a `normed_linear`.
void add_neutral_norms(GraphData& graph, const std::set<GraphData::Node*>& gemms);

}  // namespace opweld

// The quality gate, for an engine that is open.
#pragma once

#include "graph/graph_data.hpp"
#include "opweld/verify.hpp"

namespace opweld {

/// `graph` is the one that the engine was built from.
Verdict verify(const Engine& engine, const GraphData& graph, const Tensors& samples,
               std::optional<double> tolerance);

}  // namespace opweld

// The quality gate, for an engine that is open.
#pragma once

#include "engine/file/recipe.hpp"
#include "graph/graph_data.hpp"
#include "opweld/verify.hpp"

namespace opweld {

/// The given tolerance, or else the default for the lowest precision in the engine or in its graph.
double tolerance_for(const Recipe& recipe, Precision stated, std::optional<double> given);

/// The gate's samples and tolerance serve the search for a precision too, unless it has its own.
EngineOptions for_gate(EngineOptions options, const Tensors& samples,
                       std::optional<double> tolerance);

/// `graph` is the one that the engine was built from.
Verdict verify(const Engine& engine, const GraphData& graph, const Tensors& samples,
               std::optional<double> tolerance);

}  // namespace opweld

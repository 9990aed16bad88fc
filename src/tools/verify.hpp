// The quality gate, for an engine that is open.
#pragma once

#include "engine/file/recipe.hpp"
#include "graph/graph_data.hpp"
#include "opweld/verify.hpp"

namespace opweld {

/// The one that is given, or else the one for the lowest of the engine's precisions and the
/// one that its graph states.
double tolerance_for(const Recipe& recipe, Precision stated, std::optional<double> given);

/// `graph` is the one that the engine was built from.
Verdict verify(const Engine& engine, const GraphData& graph, const Tensors& samples,
               std::optional<double> tolerance);

}  // namespace opweld

// Finding the layers whose tensors are too large for f16, on some samples.
#pragma once

#include "engine/plan/build.hpp"

namespace opweld {

/// Globs for the fewest layers that must be kept, so that every tensor that is left in f16 has room
/// for inputs a few times as large as these. The graph is `with_linears`, and `settings` are those
/// of the fp16 engine.
std::vector<std::string> layers_too_large(const GraphData& graph, const BuildSettings& settings,
                                          const std::vector<Tensors>& batches, const Store& store);

}  // namespace opweld

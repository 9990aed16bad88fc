// Small integer tensors whose elements follow from shapes and constants.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// The elements of an integer or bool tensor of rank 0 or 1, if they are known when it is built.
std::optional<Shape> known_numbers(const GraphData::Value& value);

/// The same for each result of a node, from its formula and from what is known of its inputs.
std::vector<std::optional<Shape>> known_results(const GraphData& graph, const GraphData::Node& node,
                                                const Request& request,
                                                const ResolvedSignature& signature);

}  // namespace opweld

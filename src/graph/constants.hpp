// Computing a node whose inputs are all known when the engine is built.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// Whether `compute_constants` can be given the node: each input is a constant, and so is each
/// extent.
bool has_constant_results(const GraphData& graph, const GraphData::Node& node);

/// Its results, from its CPU body.
std::vector<Tensor> compute_constants(const GraphData& graph, const GraphData::Node& node);

/// The value of a constant that has one element.
std::optional<double> lone_number(const GraphData::Value& value);

}  // namespace opweld

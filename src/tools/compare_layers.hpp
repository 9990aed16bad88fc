// `compare_layers`, for any kind of model.
#pragma once

#include "core/json.hpp"
#include "graph/graph_data.hpp"
#include "opweld/compare_layers.hpp"

namespace opweld {

/// A model's graph and its engine, under any options.
struct ComparedModel {
  std::function<GraphData(const EngineOptions&)> graph;
  std::function<Engine(const EngineOptions&)> open;
};

LayerReport compare_layers(const ComparedModel& model, const Tensors& inputs,
                           const Tensors& reference, const EngineOptions& options,
                           std::optional<double> tolerance);

/// `{"layers": ...}`, as `inspect --color` reads it. An infinite error is written as null.
Json json_of(const LayerReport& report);

}  // namespace opweld

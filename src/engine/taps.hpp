// Giving a graph the outputs that the options' `taps` and `only` ask for.
#pragma once

#include "graph/graph_data.hpp"
#include "opweld/engine.hpp"

namespace opweld {

inline bool chooses_outputs(const EngineOptions& options) {
  return !options.taps.empty() || !options.only.empty();
}

class Taps {
 public:
  explicit Taps(const EngineOptions& options);

  /// Records the names that an ONNX file has for the graph's values.
  void name_tensors(std::vector<GraphData::Port> tensors) { tensors_ = std::move(tensors); }
  /// Adds the tensors and layers that are asked for. No pass removes them from then on.
  void add_named(GraphData& graph);
  /// Adds those and the nodes that are asked for, and drops what `only` leaves out. Throws for a
  /// glob that matches nothing.
  void finish(GraphData& graph);

 private:
  void add(GraphData& graph, const std::string& name, int value);

  std::vector<std::string> unmatched_;
  bool keeps_own_outputs_;
  std::vector<GraphData::Port> tensors_;
  std::set<std::string> chosen_;
};

/// `layer` for `layer#2`, which is that layer's second result.
std::string without_count(const std::string& name);

}  // namespace opweld

// Finding the layers where a lower precision's error grows.
#pragma once

#include "engine/precision/distance.hpp"
#include "graph/graph_data.hpp"
#include "opweld/verify.hpp"

namespace opweld {

/// A graph with each layer's last f32 result as a further output. A node that is in no layer is one
/// of its own.
class LayerProbes {
 public:
  explicit LayerProbes(GraphData source);

  const GraphData& graph() const { return graph_; }

  /// The layers where the error grows, by falling growth. `distances` are by output.
  std::vector<Verdict::Layer> growths(const std::map<std::string, Distance>& distances) const;

  /// The glob that keeps one of those layers.
  const std::string& glob_of(const std::string& layer) const { return globs_.at(layer); }

 private:
  GraphData graph_;
  std::map<int, std::string> layers_;  ///< By the value that is shown.
  std::map<std::string, std::string> globs_;
};

}  // namespace opweld

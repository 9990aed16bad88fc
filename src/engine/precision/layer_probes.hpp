// Finding the layers where a lower precision's error grows.
#pragma once

#include "engine/precision/distance.hpp"
#include "graph/graph_data.hpp"

namespace opweld {

struct ErrorGrowth {
  std::string layer;
  std::string glob;  ///< What keeps that layer.
  double error = 0;
  double growth = 0;  ///< Over the largest error among the layers that it reads.
};

/// A graph with each layer's last f32 result as a further output. A node that is in no layer is one
/// of its own.
class LayerProbes {
 public:
  explicit LayerProbes(GraphData source);

  const GraphData& graph() const { return graph_; }

  /// The layers where the error grows, by falling growth. `distances` are by output.
  std::vector<ErrorGrowth> growths(const std::map<std::string, Distance>& distances) const;

 private:
  GraphData graph_;
  std::map<int, std::string> layers_;  ///< By the value that is shown.
  std::map<std::string, std::string> globs_;
};

}  // namespace opweld

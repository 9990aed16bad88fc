// Finding the layers that a user names, and putting an operator in their place.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// A glob for operators if it has `::`, for nodes' names if it has `/`, and else for layers' paths.
class LayerPattern {
 public:
  /// Throws, with the nearest name, if it matches nothing in the graph.
  LayerPattern(std::string glob, const GraphData& graph);

  /// The node's own name, or the path of the outermost layer around it that matches.
  std::optional<std::string> match(const GraphData::Node& node) const;

 private:
  bool names_operators() const { return glob_.find("::") != std::string::npos; }
  bool names_nodes() const { return glob_.find('/') != std::string::npos; }
  std::vector<std::string> names_of(const GraphData::Node& node) const;

  std::string glob_;
};

/// See Replacement.
void replace_layers(GraphData& graph, const std::string& glob, const DefinitionPointer& op,
                    const Attributes& attributes);

}  // namespace opweld

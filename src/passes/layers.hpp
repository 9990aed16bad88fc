// Finding the layers that a user names, and putting an operator in their place.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// A glob for operators if it has `::`, for nodes' names if it has `/`, and else for layers' paths.
/// A node that is in no layer has no `/` in its name, and goes by its number, as `linear#2`.
class LayerPattern {
 public:
  explicit LayerPattern(std::string glob) : glob_(std::move(glob)) {}
  LayerPattern(std::string glob, const GraphData& graph) : glob_(std::move(glob)) {
    require_match(graph);
  }

  bool matches_any(const GraphData& graph) const;
  /// Throws, with the nearest name, if it matches nothing in the graph.
  void require_match(const GraphData& graph) const;

  /// The node's own name, or the path of the outermost layer around it that matches.
  std::optional<std::string> match(const GraphData::Node& node) const;

 private:
  bool names_operators() const { return glob_.find("::") != std::string::npos; }
  bool names_nodes(const GraphData::Node& node) const;
  std::vector<std::string> names_of(const GraphData::Node& node) const;

  std::string glob_;
};

/// One for the nodes of a node's own layer, without the layers inside that; or for the node alone,
/// if it is in none.
std::string glob_for(const GraphData::Node& node);

/// See Replacement.
void replace_layers(GraphData& graph, const std::string& glob, const DefinitionPointer& op,
                    const Attributes& attributes);

}  // namespace opweld

// Which node makes each value of a graph, and which nodes read it.
#pragma once

#include <span>

#include "graph/graph_data.hpp"

namespace opweld {

struct Use {
  /// In place of a position, for a node that needs only the extent that the value holds.
  static constexpr int as_extent = -1;

  GraphData::Node* node = nullptr;  ///< Null for an output of the graph.
  int position = 0;                 ///< Among the node's inputs, or the graph's outputs.
};

/// It points into the nodes, so they must not move.
class Uses {
 public:
  explicit Uses(GraphData& graph);

  /// Null for an input, a constant, a shape, and an omitted input.
  GraphData::Node* source(int value) const;
  std::span<const Use> of(int value) const;
  /// The node that reads a value, if no other does and it is no output.
  GraphData::Node* sole_reader(int value) const;
  bool is_output(int value) const;

 protected:
  struct Unlinked {};
  Uses(GraphData& graph, Unlinked);

  void link(GraphData::Node& node);
  /// Returns the values that it read.
  std::vector<int> unlink(GraphData::Node& node);
  std::vector<Use>& list_of(int value);

  GraphData& graph_;

 private:
  struct Entry {
    GraphData::Node* source = nullptr;
    std::vector<Use> uses;
  };

  Entry& entry_of(int value);

  std::vector<Entry> entries_;
};

}  // namespace opweld

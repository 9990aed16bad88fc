// Finding the constants and shapes of a graph that are equal.
#pragma once

#include <unordered_map>

#include "core/files/page_releaser.hpp"
#include "graph/graph_data.hpp"

namespace opweld {

class ConstantPool {
 public:
  explicit ConstantPool(const GraphData& graph);

  /// The first value that it was asked about which is sure to hold the same as this one.
  int first_equal_to(int value);

 private:
  const GraphData& graph_;
  std::set<int> inputs_;
  std::unordered_multimap<std::string, int> seen_;
  PageReleaser sampled_;
};

}  // namespace opweld

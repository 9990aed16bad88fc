// Which sizes get plans of their own.
#pragma once

#include "graph/graph_data.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

struct TunedClass {
  SizeClass sizes;
  Bindings typical;
};

/// They cover all sizes, and the first is tuned for the graph's own typical ones.
std::vector<TunedClass> size_classes(const GraphData& graph, const Target& target);

}  // namespace opweld

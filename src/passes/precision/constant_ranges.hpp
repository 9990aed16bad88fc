// Whether a constant's elements fit a smaller type.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

struct ConstantRange {
  double largest = 0;  ///< The largest finite magnitude.
  bool has_infinity = false;
};

ConstantRange range_of_constant(const GraphData::Value& constant);

}  // namespace opweld

// The order in which each value's axes should be stored, for its readers to need no copy.
#pragma once

#include "graph/uses.hpp"

namespace opweld {

/// By value, the axes from outermost to innermost. Empty where the readers take any order, so that
/// the order of a convolution's result carries on through the formulas after it.
std::vector<std::vector<int>> preferred_orders(const GraphData& graph, const Uses& uses);

}  // namespace opweld

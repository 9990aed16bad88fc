// Which axis of each value runs along attention's positions.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// Whether it computes each place of the leading axes from that place alone.
bool treats_rows_alone(const GraphData::Node& node);

/// For the values that it can be traced to, whose first axis is then the batch. Extents cannot
/// tell it: a model may have as many heads as positions.
std::map<int, std::size_t> position_axes(const GraphData& graph);

}  // namespace opweld

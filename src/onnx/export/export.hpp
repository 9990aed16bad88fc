// A graph as ONNX.
#pragma once

#include "graph/graph_data.hpp"
#include "onnx/model.hpp"

namespace opweld {

/// Every input becomes required, and keeps only its declared type.
OnnxModel to_onnx(const GraphData& graph);

}  // namespace opweld

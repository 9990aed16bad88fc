// A graph as ONNX.
#pragma once

#include "graph/graph_data.hpp"
#include "graph/onnx_model.hpp"

namespace opweld {

/// Its f32 tensors are computed in `floats`. Every input becomes required, and keeps only its
/// declared type.
OnnxModel to_onnx(GraphData graph, DType floats);

}  // namespace opweld

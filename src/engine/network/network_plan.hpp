// Building with TensorRT: its engine, and the plan whose one operator runs it.
#pragma once

#include "engine/file/recipe.hpp"
#include "engine/plan/build.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {

struct NetworkBuild {
  const TensorRt& tensorrt;
  const Recipe& recipe;
  Device device;
  const Store& store;
};

/// Through ONNX. The plan converts and fills inputs as the graph declares.
BuiltPlan build_network(const NetworkBuild& build, const GraphData& graph);

/// `ranges` must have each input whose shape varies.
BuiltPlan build_network(const NetworkBuild& build, const NetworkSource& source,
                        const ShapeRanges& ranges);

}  // namespace opweld

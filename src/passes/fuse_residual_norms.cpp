#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {

void fuse_residual_norms(GraphData& graph, const Target& target) {
  constexpr std::size_t residual = 3;
  const Fusion fusion(graph, target);
  for (GraphData::Node& norm : graph.nodes) {
    if ((!norm.is("layer_norm") && !norm.is("rms_norm")) || norm.inputs[residual] >= 0) continue;
    const GraphData::Node* sum = fusion.sole_source(norm.inputs[0], "add");
    // Only the residual may broadcast, so each side is tried as x.
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      GraphData::Node fused = norm;
      fused.inputs[0] = sum->inputs[side];
      fused.inputs[residual] = sum->inputs[1 - side];
      if (fusion.try_replace(norm, fused, norm)) break;
    }
  }
  prune(graph);
}

}  // namespace opweld

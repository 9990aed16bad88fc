#include "engine/precision/layer_probes.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "graph/uses.hpp"
#include "passes/layers.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

std::string probe_name(int value) { return formatted("layer {}", value); }

}  // namespace

LayerProbes::LayerProbes(GraphData source) : graph_(std::move(source)) {
  const Uses uses(graph_);
  std::map<std::string, int> last;
  std::set<int> folded;
  const std::vector<bool> is_in_block = nodes_in_blocks(graph_);
  for (const GraphData::Node& node : graph_.nodes) {
    if (is_in_block[&node - graph_.nodes.data()]) continue;
    if (graph_.values[node.outputs[0]].operand.dtype != f32 || node.definition->schema().is_view())
      continue;
    const std::string& layer = node.layer.empty() ? node.name : node.layer;
    last[layer] = node.outputs[0];
    globs_[layer] = glob_for(node);
    // Showing what a batch norm reads would keep it from being folded.
    if (convolution_under_norm(uses, node) != nullptr) folded.insert(node.input("x"));
  }
  for (const auto& [layer, value] : last) {
    if (!folded.contains(value)) layers_[value] = layer;
  }
  for (const auto& [value, layer] : layers_) graph_.outputs.push_back({probe_name(value), value});
}

std::vector<ErrorGrowth> LayerProbes::growths(
    const std::map<std::string, Distance>& distances) const {
  std::vector<double> errors(graph_.values.size());
  std::vector<ErrorGrowth> found;
  for (const GraphData::Node& node : graph_.nodes) {
    double inherited = 0;
    for (const int input : node.inputs)
      inherited = std::max(inherited, input < 0 ? 0 : errors[input]);
    for (const int output : node.outputs) {
      errors[output] =
          layers_.contains(output) ? distances.at(probe_name(output)).value() : inherited;
      if (errors[output] <= inherited) continue;
      const std::string& layer = layers_.at(output);
      found.push_back({layer, globs_.at(layer), errors[output], errors[output] - inherited});
    }
  }
  std::ranges::stable_sort(found, std::greater<>(), &ErrorGrowth::growth);
  return found;
}

}  // namespace opweld

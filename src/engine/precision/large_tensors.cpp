#include "engine/precision/large_tensors.hpp"

#include <algorithm>

#include "engine/precision/samples.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

constexpr double headroom = 4;

GraphData narrowed(GraphData graph, const BuildSettings& settings) {
  apply_numerics(graph, settings.numerics, settings.target, Gemms::fused);
  return graph;
}

// The largest magnitude of each f32 tensor that a node computes, by value.
std::map<int, double> largest_magnitudes(GraphData graph, const BuildSettings& settings,
                                         const std::vector<Tensors>& batches, const Store& store) {
  const std::vector<bool> is_in_block = nodes_in_blocks(graph);
  std::map<int, double> largest;
  for (const GraphData::Port& input : graph.inputs) largest[input.value] = 0;
  for (const GraphData::Node& node : graph.nodes) {
    if (is_in_block[&node - graph.nodes.data()] || node.definition->schema().is_view()) continue;
    for (const int output : node.outputs) largest[output] = 0;
  }
  std::erase_if(largest,
                [&](const auto& entry) { return graph.values[entry.first].operand.dtype != f32; });
  if (largest.empty()) return largest;
  graph.outputs.clear();
  for (const auto& entry : largest) {
    const int magnitudes = graph.append("", "abs", {entry.first});
    graph.outputs.push_back(
        {"largest " + std::to_string(entry.first),
         graph.append("", "reduce_max", {magnitudes}, {{"allow_empty", true}})});
  }
  BuildSettings exact = settings;
  exact.numerics = {};
  const Engine engine = build_in_memory(graph, exact, store);
  for (const Tensors& batch : batches) {
    const Tensors found = engine.run(batch);
    auto output = graph.outputs.begin();
    for (auto& [value, most] : largest) {
      const double magnitude = found.at(output++->name).to_vector<double>()[0];
      if (std::isfinite(magnitude)) most = std::max(most, magnitude);
    }
  }
  return largest;
}

// The layers that narrow a tensor that is too large. A formula that only passes one on is left out,
// since it stays wide once the layer that made the tensor is kept.
std::set<std::string> first_too_large(const GraphData& graph, std::map<int, double> largest) {
  const auto is_too_large = [&](int value) {
    return value >= 0 && headroom * largest[value] >= overflow_limit(f16);
  };
  const auto would_overflow = [&](int value) {
    return is_too_large(value) && graph.values[value].is_narrowed() &&
           graph.values[value].operand.dtype == f16;
  };
  std::set<std::string> globs;
  for (const GraphData::Node& node : graph.nodes) {
    const Schema& schema = node.definition->schema();
    if (schema.is_view() || node.is("cast")) largest[node.outputs[0]] = largest[node.inputs[0]];
    if (schema.is_formula() && std::ranges::any_of(node.inputs, would_overflow)) continue;
    for (const int output : node.outputs) {
      if (would_overflow(output)) globs.insert(graph.values[output].narrowed_in);
    }
  }
  return globs;
}

}  // namespace

std::vector<std::string> layers_too_large(const GraphData& graph, const BuildSettings& settings,
                                          const std::vector<Tensors>& batches, const Store& store) {
  // The passes keep the numbers of the values that they do not remove.
  const std::map<int, double> largest = largest_magnitudes(graph, settings, batches, store);
  BuildSettings kept = settings;
  std::vector<std::string> globs;
  for (std::size_t known = SIZE_MAX; std::exchange(known, globs.size()) != globs.size();) {
    for (const std::string& glob : first_too_large(narrowed(graph, kept), largest)) {
      if (std::ranges::count(globs, glob) > 0) continue;
      globs.push_back(glob);
      kept.numerics.kept.insert(kept.numerics.kept.begin(), {{glob}});
    }
  }
  return globs;
}

}  // namespace opweld

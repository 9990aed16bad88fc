#include "tools/verify.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/open.hpp"
#include "engine/precision/layer_probes.hpp"
#include "engine/precision/samples.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

// Takes the rounding out of each `quantize` that a `dequantize` reads. Returns whether any had it.
bool remove_rounding(GraphData& graph) {
  std::map<int, std::vector<int>> quantized;
  bool had_any = false;
  for (GraphData::Node& node : std::exchange(graph.nodes, {})) {
    if (node.is("quantize")) quantized[node.outputs[0]] = node.inputs;
    if (!node.is("dequantize") || !quantized.contains(node.input("x"))) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const std::string layer = node.layer;
    const std::vector<int>& source = quantized.at(node.input("x"));
    const int wide = graph.append(layer, "cast", {source[0]}, {{"to", "f32"}});
    const int steps = graph.append(layer, "divide", {wide, source[1]});
    graph.append(layer, "cast", {graph.append(layer, "multiply", {steps, node.input("scale")})},
                 node.attributes);
    graph.nodes.back().outputs = node.outputs;
    had_any = true;
  }
  return had_any;
}

}  // namespace

double tolerance_for(const Recipe& recipe, Precision stated, std::optional<double> given) {
  if (given && !(*given >= 0)) fail("a tolerance is 0 or more, not {}", *given);
  constexpr double tolerances[] = {1e-4, 1e-2, 3e-2, 0.14, 0.14};
  Precision lowest = std::max({stated, recipe.precision, recipe.tf32 ? Precision::fp16 : stated});
  for (const LayerPrecision& kept : recipe.kept) lowest = std::max(lowest, kept.precision);
  return given.value_or(recipe.searched_tolerance.value_or(tolerances[static_cast<int>(lowest)]));
}

EngineOptions for_gate(EngineOptions options, const Tensors& samples,
                       std::optional<double> tolerance) {
  if (options.precision != Precision::automatic) return options;
  if (options.calibration.empty()) options.calibration = samples;
  if (!options.tolerance) options.tolerance = tolerance;
  return options;
}

bool Verdict::passed() const {
  return std::ranges::all_of(outputs,
                             [&](const auto& output) { return output.second <= tolerance; });
}

std::string to_string(const Verdict& verdict) {
  constexpr std::size_t shown = 5;
  std::string text = formatted("{} the tolerance of {:.3g} from fp32\n",
                               verdict.passed() ? "within" : "outside", verdict.tolerance);
  for (const auto& [name, error] : verdict.outputs)
    text += formatted("  {}: {:.3g}\n", name, error);
  if (!verdict.layers.empty()) text += "the error grows most at\n";
  for (const Verdict::Layer& layer :
       std::span(verdict.layers).first(std::min(shown, verdict.layers.size()))) {
    text += formatted("  {}: by {:.3g}, to {:.3g}\n", layer.name, layer.growth, layer.error);
  }
  return escaped(text);
}

// The outputs are the engine's own. The layers come from a twin that shows them all, and so fuses
// less.
Verdict verify(const Engine& engine, const GraphData& graph, const Tensors& samples,
               std::optional<double> tolerance) {
  const Recipe& recipe = state_of(engine).file.recipe;
  const LayerProbes probes(graph);
  GraphData unrounded = probes.graph();
  const bool has_eight_bits = remove_rounding(unrounded);
  Verdict verdict{
      tolerance_for(recipe, has_eight_bits ? Precision::int8 : Precision::fp32, tolerance)};
  const std::vector<Tensors> batches = batches_of(samples, engine);
  const Store store;
  const Engine exact = build_in_memory(
      unrounded, {recipe.target, engine.device(), {.skips_padding = recipe.skips_padding}}, store);
  const Engine twin = build_in_memory(
      probes.graph(), {recipe.target, engine.device(), recipe.numerics(), recipe.tf32}, store);

  std::map<std::string, Distance> distances;
  for (const Tensors& batch : batches) {
    Tensors found = engine.run(batch);
    found.merge(twin.run(batch));
    for (const auto& [name, expected] : exact.run(batch))
      distances[name].add(found.at(name), expected);
  }
  for (const TensorSpec& output : engine.outputs())
    verdict.outputs[output.name] = distances[output.name].value();
  for (const ErrorGrowth& each : probes.growths(distances))
    verdict.layers.push_back({each.layer, each.error, each.growth});
  return verdict;
}

Verdict verify(const GraphFunction& define, const Weights& weights, const Tensors& samples,
               const EngineOptions& options, std::optional<double> tolerance) {
  GraphData graph = graph_from(define, weights, options);
  inline_formulas(graph);
  return verify(open_engine(define, weights, for_gate(options, samples, tolerance)), graph, samples,
                tolerance);
}

}  // namespace opweld

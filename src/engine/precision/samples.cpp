#include "engine/precision/samples.hpp"

#include <algorithm>
#include <cmath>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "opweld/device.hpp"
#include "passes/layers.hpp"

namespace opweld {
namespace {

using Ranges = std::map<std::string, InputRange>;

// The largest magnitude of a GEMM's input, as it is and rotated.
int largest_in_input(GraphData& graph, const GraphData::Node& gemm) {
  const std::string layer = gemm.layer;
  const int x = gemm.input("x");
  const int rotated = graph.append(layer, "hadamard", {x}, {{"size", rotation_size(graph, gemm)}});
  std::vector<int> both;
  for (const int value : {x, rotated}) {
    both.push_back(graph.append(layer, "reduce_max", {graph.append(layer, "abs", {value})},
                                {{"keep_axes", true}}));
  }
  return graph.append(layer, "concat", both, {{"axis", 0}});
}

Ranges calibrate(GraphData graph, const NodeTypes& gemms, const Tensors& samples, Device device,
                 const Store& store) {
  graph.outputs.clear();
  std::map<int, int> probes;
  for (const GraphData::Node& node : std::vector(graph.nodes)) {
    if (!gemms.contains(node.name)) continue;
    const auto [probe, is_new] = probes.try_emplace(node.input("x"));
    if (is_new) probe->second = largest_in_input(graph, node);
    graph.outputs.push_back({node.name, probe->second});
  }
  const Engine engine = build_in_memory(
      graph, {.target = target_of(device), .device = device, .has_one_plan = true}, store);
  Ranges ranges;
  for (const Tensors& batch : batches_of(samples, engine)) {
    for (const auto& [name, result] : engine.run(batch)) {
      const std::vector<double> found = result.to_vector<double>();
      if (!std::isfinite(found[0])) fail("the input of {} is not finite", name);
      InputRange& range = ranges.try_emplace(name, InputRange{name}).first->second;
      range.largest = std::max(range.largest, found[0]);
      range.largest_rotated = std::max(range.largest_rotated, found[1]);
    }
  }
  return ranges;
}

void require_gemm(const GraphData& graph, const std::string& glob) {
  const LayerPattern pattern(glob, graph);
  const auto is_one = [&](const GraphData::Node& node) {
    return is_quantizable(graph, node) && pattern.match(node);
  };
  if (std::ranges::none_of(graph.nodes, is_one))
    fail("{} has no linear or convolution that can have 8 bits", glob);
}

bool holds_samples(const Tensors& samples, const TensorSpec& input) {
  return samples.contains(input.name) && !input.is_shape && !input.shape.empty();
}

}  // namespace

Engine build_in_memory(const GraphData& graph, const BuildSettings& settings, const Store& store) {
  std::vector<DefinitionPointer> operators;
  for (const GraphData::Node& node : graph.nodes) {
    if (std::ranges::count(operators, node.definition) == 0) operators.push_back(node.definition);
  }
  const EngineWriter writer({.precision = settings.numerics.precision, .target = settings.target},
                            graph, build_plan(graph, settings, store));
  return from_state<Engine>(std::make_shared<LoadedEngine>(
      read_engine(writer.write_to_memory()), settings.device.value(), std::move(operators), true));
}

std::int64_t samples_in(const Tensors& batch, const Engine& engine) {
  const auto first =
      std::ranges::find_if(engine.inputs(), std::bind_front(holds_samples, std::cref(batch)));
  return first == engine.inputs().end() ? 1 : batch.at(first->name).shape()[0];
}

std::vector<Tensors> batches_of(const Tensors& samples, const Engine& engine) {
  const auto is_given = std::bind_front(holds_samples, std::cref(samples));
  const auto first = std::ranges::find_if(engine.inputs(), is_given);
  Tensors all;
  for (const auto& [name, tensor] : samples)
    all[name] = tensor.device().is_cuda() ? copy_to(tensor, Device::cpu()) : tensor;
  if (first == engine.inputs().end() || all[first->name].shape().empty()) return {all};
  const std::int64_t count = all[first->name].shape()[0];
  if (count == 0) fail("{} has no samples", first->name);
  const std::int64_t size = std::clamp<std::int64_t>(first->range.opt[0], 1, count);
  std::vector<Tensors> batches;
  for (std::int64_t start = 0; start < count; start += size) {
    // The last may be short, or else takes some samples again.
    const std::int64_t from = count - start >= first->range.min[0] ? start : count - size;
    Tensors& batch = batches.emplace_back(all);
    for (const TensorSpec& input : engine.inputs()) {
      if (!is_given(input) || !identical(input.shape[0], first->shape[0])) continue;
      Tensor& tensor = batch[input.name];
      if (tensor.shape().empty() || tensor.shape()[0] != count)
        fail("{} has {} samples, but {} is {}", first->name, count, input.name, tensor);
      tensor = tensor.slice(0, from, std::min(from + size, count));
    }
  }
  return batches;
}

std::string ranges_digest(const EngineOptions& options) {
  if (options.tolerance && options.precision != Precision::automatic)
    fail("EngineOptions::tolerance is only for the precision auto");
  if (options.calibration.empty() && options.ranges.empty()) return "";
  Hasher hasher;
  for (const auto& [name, tensor] : options.calibration) {
    const Tensor dense = copy_to(tensor, Device::cpu());
    hasher.add(name).add(to_string(dense)).add(text_of(dense.buffer()));
  }
  for (const LayerRange& range : options.ranges)
    hasher.add(range.layers).add(bytes_of(range.largest));
  if (options.tolerance) hasher.add(bytes_of(*options.tolerance));
  return hasher.digest();
}

void find_ranges(Numerics& numerics, const GraphData& given, const EngineOptions& options,
                 const std::function<Device()>& device, const Store& store) {
  const bool is_given = !options.calibration.empty() || !options.ranges.empty();
  if (!is_given && !numerics.asks_for_eight_bits()) return numerics.ranges.clear();
  const GraphData graph = with_linears(given);
  NodeTypes open = quantized_gemms(graph, numerics);
  if (open.empty() && (is_given || numerics.precision > Precision::bf16)) {
    fail("{}", numerics.precision > Precision::bf16
                   ? "the graph has no linear or convolution with a constant weight that is left "
                     "to have 8 bits"
                   : "EngineOptions::calibration and EngineOptions::ranges are for int8 and fp8, "
                     "and no layer has either");
  }
  for (const Numerics::Kept& kept : numerics.kept) {
    if (kept.precision > Precision::bf16) require_gemm(graph, kept.layers);
  }
  Ranges ranges;
  for (const LayerRange& range : options.ranges) {
    require_gemm(graph, range.layers);
    if (!(range.largest > 0) || !std::isfinite(range.largest))
      fail("the range of {} must be positive and finite, not {}", range.layers, range.largest);
    const LayerPattern pattern(range.layers, graph);
    for (const GraphData::Node& node : graph.nodes) {
      if (open.contains(node.name) && pattern.match(node))
        ranges[node.name] = {node.name, range.largest};
    }
  }
  const auto is_known = [&](const auto& gemm) { return ranges.contains(gemm.first); };
  std::erase_if(open, is_known);
  if (!open.empty() && !options.calibration.empty()) {
    ranges.merge(about("calibrating", [&] {
      return calibrate(graph, open, options.calibration, device(), store);
    }));
  }
  for (const InputRange& earlier : numerics.ranges) ranges.emplace(earlier.node, earlier);
  std::erase_if(open, is_known);
  // Version 0.1 left each `matmul` wide, so its engines have no range for one.
  // A convolution has 8 bits only where it has a range.
  for (const GraphData::Node& node : graph.nodes) {
    const bool stays_wide = node.is("conv2d") || (!is_given && !node.origin.empty());
    if (stays_wide && !ranges.empty()) open.erase(node.name);
  }
  if (!open.empty())
    fail(
        "{} needs the range of its input, to have 8 bits; give EngineOptions::calibration or "
        "EngineOptions::ranges",
        open.begin()->first);
  numerics.ranges.clear();
  for (const auto& entry : ranges) numerics.ranges.push_back(entry.second);
}

}  // namespace opweld

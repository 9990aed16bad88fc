#include "tools/peaks.hpp"

#include <algorithm>
#include <random>

#include "engine/precision/samples.hpp"
#include "engine/profile.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

// Not zeros, which take less power and so let a GPU keep a higher clock.
Tensor repeated_noise(std::int64_t rows, std::int64_t columns) {
  std::minstd_rand random(1);
  std::vector<float> row(columns);
  for (float& each : row) each = std::uniform_real_distribution(-1.0F, 1.0F)(random);
  return Tensor::of<float>({1, columns}, row).broadcast_to({rows, columns}).converted(f32);
}

// The best rate among the steps of a graph from `x` to a `y` of the same shape.
double best_rate(const Graph& graph, const Tensor& x, const BuildSettings& settings,
                 double Work::*amount) {
  const Engine engine = build_in_memory(state_of(graph), settings, Store());
  const Tensors buffers{{"x", copy_to(x, engine.device())},
                        {"y", allocate(f32, x.shape(), engine.device())}};
  double best = 0;
  for (const TimedStep& step : profile_steps(engine, buffers)) {
    if (step.microseconds > 0) best = std::max(best, step.work.*amount / step.microseconds);
  }
  return best;
}

double gemm_rate(std::int64_t size, BuildSettings settings) {
  const Tensor matrix = repeated_noise(size, size);
  const Graph graph;
  graph.output("y",
               graph.call("linear", {graph.input("x", f32, {size, size}), graph.constant(matrix)}));
  if (settings.numerics.asks_for_eight_bits()) {
    find_ranges(
        settings.numerics, state_of(graph), {.ranges = {{"opweld::linear", 1}}},
        [&] { return *settings.device; }, Store());
  }
  return best_rate(graph, matrix, settings, &Work::operations);
}

}  // namespace

double peak_bandwidth(Device device) {
  const std::int64_t rows = device.is_cuda() ? 16384 : 8192;
  const Graph graph;
  graph.output("y", graph.call("relu", {graph.input("x", f32, {rows, 4096})}));
  return best_rate(graph, repeated_noise(rows, 4096), {target_of(device), device}, &Work::bytes);
}

std::optional<double> peak_arithmetic(Device device, DType dtype, bool tf32) {
  const std::map<DType, Precision> precisions{{f32, Precision::fp32},
                                              {f16, Precision::fp16},
                                              {bf16, Precision::bf16},
                                              {i8, Precision::int8},
                                              {f8e4m3, Precision::fp8}};
  if (!precisions.contains(dtype)) return std::nullopt;
  const BuildSettings settings{target_of(device), device, {precisions.at(dtype)}, tf32};
  if (device.is_cuda()) return gemm_rate(4096, settings);
  // The larger keeps many cores busy, and the smaller is seldom interrupted by another process.
  return std::max(gemm_rate(512, settings), gemm_rate(1024, settings));
}

}  // namespace opweld

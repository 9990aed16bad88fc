#include "passes/precision/constant_ranges.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/convert.hpp"
#include "core/files/file.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "device/cpu.hpp"
#include "operator/overflow.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// Magnitudes are in the order of their bits, which the compiler can compare in vectors.
template <class Float, class Bits>
ConstantRange range_of_run(const View& dense, std::int64_t start, std::int64_t count) {
  constexpr auto infinity = std::bit_cast<Bits>(std::numeric_limits<Float>::infinity());
  std::array<Bits, 4096> piece{};
  Bits largest = 0;
  Bits infinities = 0;
  for (std::int64_t done = 0; done < count; done += std::ssize(piece)) {
    convert_run({piece.data(), dtype_of<Float>()}, {element_at(dense, start + done), dense.dtype},
                std::min(std::ssize(piece), count - done));
    for (const Bits bits : piece) {
      const Bits magnitude = bits & std::numeric_limits<Bits>::max();
      largest = std::max(largest, magnitude < infinity ? magnitude : 0);
      infinities |= static_cast<Bits>(magnitude == infinity);
    }
  }
  return {std::bit_cast<Float>(largest), infinities != 0};
}

bool is_rounded(const GraphData::Value& constant) {
  const DType dtype = constant.operand.dtype;
  if (dtype != f16 && dtype != bf16 && dtype != f32) return false;
  return std::ranges::any_of(constant.parts, [&](const Tensor& part) {
    return is_float(part.dtype()) && overflow_limit(part.dtype()) > overflow_limit(dtype);
  });
}

}  // namespace

ConstantRange range_of_constant(const GraphData::Value& constant) {
  constexpr std::int64_t run = 1 << 16;
  ConstantRange whole;
  for (const Tensor& part : constant.parts) {
    check_interruption();
    const Tensor dense = part.view().is_dense() ? part : part.converted(part.dtype());
    const std::int64_t size = dense.view().size();
    const auto measure = part.dtype() == f64 ? range_of_run<double, std::int64_t>
                                             : range_of_run<float, std::int32_t>;
    std::vector<ConstantRange> ranges(ceil_divide(size, run));
    for_each_in_parallel(std::ssize(ranges), [&](std::int64_t i) {
      ranges[i] = measure(dense.view(), i * run, std::min(run, size - i * run));
    });
    for (const ConstantRange& range : ranges) {
      whole.largest = std::max(whole.largest, range.largest);
      whole.has_infinity |= range.has_infinity;
    }
    release_pages(part.buffer());
  }
  return whole;
}

void find_overflows(GraphData& graph) {
  std::set<int> used;
  for (const GraphData::Node& node : graph.nodes)
    used.insert(node.inputs.begin(), node.inputs.end());
  for (const GraphData::Port& output : graph.outputs) used.insert(output.value);
  for (const int value : used) {
    if (value < 0 || !is_rounded(graph.values[value])) continue;
    const DType dtype = graph.values[value].operand.dtype;
    if (range_of_constant(graph.values[value]).largest < overflow_limit(dtype)) continue;
    graph.warnings.insert(formatted("{} has values too large for {}, which become infinite; use {}",
                                    graph.values[value].name, dtype,
                                    dtype == f16 ? "bf16 or fp32" : "a wider type"));
  }
}

}  // namespace opweld

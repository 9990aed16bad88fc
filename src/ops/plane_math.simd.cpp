#include "ops/plane_math.hpp"

#include "device/batch.hpp"

namespace opweld {
namespace {

constexpr std::int64_t width = 2 * lanes;
// With two vectors for each, the sums and their operands fill 15 registers.
constexpr int height = 6;

__attribute__((flatten)) void pack(float* panels, std::int64_t count, std::int64_t stride,
                                   const float* plane, const TapReads& reads) {
  for (std::int64_t i = 0; i < 2 * count; ++i) {
    float* to = panels + i / 2 * stride + i % 2 * lanes;
    if (reads.starts[i] < 0) {
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        to[lane] = plane[reads.offsets[i * lanes + lane]];
    }
    const Batch values = Batch::load_unaligned(reads.starts[i] < 0 ? to : plane + reads.starts[i]);
    xsimd::select(Batch::load_unaligned(reads.inside + i * lanes) != Batch(0), values, Batch(0))
        .store_unaligned(to);
  }
}

Batch start_of(const PlaneProduct& p, std::int64_t channel, std::int64_t pixel,
               std::int64_t count) {
  const std::int64_t at = channel * p.y_stride + pixel;
  if (!p.is_first) return load(p.y + at, count);
  const Batch bias(p.bias != nullptr ? p.bias[channel] : 0);
  return p.residual != nullptr ? bias + load(p.residual + at, count) : bias;
}

void finish(const PlaneProduct& p, std::int64_t channel, std::int64_t pixel, std::int64_t count,
            const Batch& sum) {
  store(p.y + channel * p.y_stride + pixel, count,
        p.rectifies ? xsimd::select(sum < Batch(0), Batch(0), sum) : sum);
}

template <int Rows>
__attribute__((noinline, flatten)) void add_panel(const float* filters, std::int64_t stride,
                                                  const float* panel, std::int64_t depth,
                                                  Batch (&results)[Rows][2], const float* next) {
  Batch sums[Rows][2];
  for (int i = 0; i < 2 * Rows; ++i) sums[i / 2][i % 2] = results[i / 2][i % 2];
#pragma GCC unroll 4
  for (std::int64_t k = 0; k < depth; ++k) {
    const Batch left = Batch::load_unaligned(panel + k * width);
    const Batch right = Batch::load_unaligned(panel + k * width + lanes);
    __builtin_prefetch(next + k);
    for (int row = 0; row < Rows; ++row) {
      const Batch filter(filters[row * stride + k]);
      sums[row][0] = xsimd::fma(filter, left, sums[row][0]);
      sums[row][1] = xsimd::fma(filter, right, sums[row][1]);
    }
  }
  for (int i = 0; i < 2 * Rows; ++i) results[i / 2][i % 2] = sums[i / 2][i % 2];
}

// Each panel fetches one of the next channels' filters, which come from far away.
template <int Rows>
void add_panels(const PlaneProduct& p, std::int64_t channel, std::int64_t pixels) {
  const float* filters = p.filters + channel * p.filter_stride;
  for (std::int64_t pixel = 0; pixel < pixels; pixel += width) {
    const std::int64_t counts[2] = {pixels - pixel,
                                    pixels - pixel > lanes ? pixels - pixel - lanes : 0};
    const std::int64_t ahead = Rows + pixel / width % Rows;
    Batch sums[Rows][2];
    for (int i = 0; i < 2 * Rows; ++i)
      sums[i / 2][i % 2] = start_of(p, channel + i / 2, pixel + i % 2 * lanes, counts[i % 2]);
    add_panel<Rows>(filters, p.filter_stride, p.panels + pixel * p.depth, p.depth, sums,
                    filters + (channel + ahead < p.channels ? ahead : 0) * p.filter_stride);
    for (int i = 0; i < 2 * Rows; ++i)
      finish(p, channel + i / 2, pixel + i % 2 * lanes, counts[i % 2], sums[i / 2][i % 2]);
  }
}

// A pixel that is nearly alone in its panel takes its vectors along the depth.
template <int Rows>
void add_pixel(const PlaneProduct& p, std::int64_t channel, std::int64_t pixel,
               const float* patch) {
  Batch sums[Rows];
  for (Batch& sum : sums) sum = Batch(0);
  const auto add = [&](std::int64_t k, std::int64_t count) {
    const Batch values = load(patch + k, count);
    for (int row = 0; row < Rows; ++row)
      sums[row] = xsimd::fma(load(p.filters + (channel + row) * p.filter_stride + k, count), values,
                             sums[row]);
  };
  std::int64_t k = 0;
  for (; k + lanes <= p.depth; k += lanes) add(k, lanes);
  if (k < p.depth) add(k, p.depth - k);
  for (int row = 0; row < Rows; ++row) {
    const std::int64_t at = (channel + row) * p.y_stride + pixel;
    float sum = xsimd::hadd(sums[row]) + (!p.is_first         ? p.y[at]
                                          : p.bias != nullptr ? p.bias[channel + row]
                                                              : 0);
    if (p.is_first && p.residual != nullptr) sum += p.residual[at];
    p.y[at] = p.rectifies && sum < 0 ? 0 : sum;
  }
}

__attribute__((flatten)) void multiply(const PlaneProduct& p) {
  constexpr std::int64_t max_lone = width / 4;
  const std::int64_t lone = p.pixels % width <= max_lone ? p.pixels % width : 0;
  const std::int64_t pixels = p.pixels - lone;
  float patches[max_lone][PlaneMath::max_depth];
  for (std::int64_t i = 0; i < lone; ++i) {
    for (std::int64_t k = 0; k < p.depth; ++k)
      patches[i][k] = p.panels[pixels * p.depth + k * width + i];
  }
  std::int64_t channel = 0;
  const auto take = [&]<int Rows>() {
    for (; channel + Rows <= p.channels; channel += Rows) {
      add_panels<Rows>(p, channel, pixels);
      for (std::int64_t i = 0; i < lone; ++i) add_pixel<Rows>(p, channel, pixels + i, patches[i]);
    }
  };
  take.operator()<height>();
  take.operator()<4>();
  take.operator()<2>();
  take.operator()<1>();
}

}  // namespace

template <>
PlaneMath plane_math_for<compiled_width>() {
  return {lanes, pack, multiply};
}

}  // namespace opweld

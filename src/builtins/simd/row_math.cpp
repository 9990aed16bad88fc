#include "builtins/row_math.hpp"

#include <math.h>

#include "device/batch.hpp"

namespace opweld {
namespace {

__attribute__((flatten)) void softmax(float* row, const float* bias, std::int64_t count) {
  Batch peaks(-INFINITY);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Batch biased = load(row + i, count - i, -INFINITY) + load(bias + i, count - i);
    peaks = xsimd::max(peaks, biased);
    store(row + i, count - i, biased);
  }
  float each[lanes];
  peaks.store_unaligned(each);
  float peak = -INFINITY;
  for (const float lane : each) peak = lane > peak ? lane : peak;
  const Batch shift(peak == -INFINITY ? 0 : peak);
  Batch sums(0);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Batch weights = xsimd::exp(load(row + i, count - i, -INFINITY) - shift);
    sums += weights;
    store(row + i, count - i, weights);
  }
  const float sum = xsimd::hadd(sums);
  const Batch scale(sum == 0 ? 0 : 1 / sum);
  for (std::int64_t i = 0; i < count; i += lanes) {
    store(row + i, count - i, load(row + i, count - i) * scale);
  }
}

__attribute__((flatten)) void layer_norm(float* y, const float* x, const float* residual,
                                         const float* weight, const float* bias, std::int64_t count,
                                         float epsilon, bool is_centred) {
  const auto or_zero = [&](const float* row, std::int64_t i) {
    return row != nullptr ? load(row + i, count - i) : Batch(0);
  };
  Batch sums(0);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Batch value = load(x + i, count - i) + or_zero(residual, i);
    sums += value;
    store(y + i, count - i, value);
  }
  const float mean = is_centred ? xsimd::hadd(sums) / static_cast<float>(count) : 0;
  Batch squares(0);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Batch centred = load(y + i, count - i, mean) - mean;
    squares += centred * centred;
  }
  const float scale = 1 / sqrtf(xsimd::hadd(squares) / static_cast<float>(count) + epsilon);
  for (std::int64_t i = 0; i < count; i += lanes) {
    store(y + i, count - i,
          (load(y + i, count - i) - mean) * scale * load(weight + i, count - i) + or_zero(bias, i));
  }
}

void scale_and_shift(float* row, const float* scales, std::int64_t step, const float* bias,
                     std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Batch scaled =
        load(row + i, count - i) * (step == 0 ? Batch(*scales) : load(scales + i, count - i));
    store(row + i, count - i, bias != nullptr ? scaled + load(bias + i, count - i) : scaled);
  }
}

void keep_larger(float* row, const float* other, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    row[i] = other[i] > row[i] || __builtin_isnan(other[i]) ? other[i] : row[i];
}

// A round pairs neighbours, and moves the lowest bit of each index to the top. So the rounds are
// all alike, and leave the elements in their order.
void hadamard(float* y, const float* x, std::int64_t count, int size, float factor) {
  float scratch[2][max_hadamard_size];
  for (std::int64_t start = 0; start < count; start += size) {
    const float* from = x + start;
    for (int round = 0; size >> round > 1; ++round) {
      float* to = scratch[round % 2];
      for (std::int64_t i = 0; i < size / 2; ++i) {
        const float first = from[2 * i];
        const float second = from[2 * i + 1];
        to[i] = first + second;
        to[size / 2 + i] = first - second;
      }
      from = to;
    }
    for (int i = 0; i < size; ++i) y[start + i] = from[i] * factor;
  }
}

void round_to_bytes(std::int8_t* y, const float* x, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float within = x[i] > 127 ? 127 : x[i] < -128 ? -128 : x[i];
    y[i] = static_cast<std::int8_t>(rintf(within));
  }
}

}  // namespace

template <>
RowMath row_math_for<compiled_width>() {
  return {softmax, layer_norm, scale_and_shift, keep_larger, hadamard, round_to_bytes};
}

}  // namespace opweld

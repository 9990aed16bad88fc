// Vectorised work on one row of floats.
#pragma once

#include "device/cpu.hpp"

namespace opweld {

constexpr int max_hadamard_size = 128;

struct RowMath {
  /// In place, of `row + bias`. A row that is all minus infinity becomes zeros.
  void (*softmax)(float* row, const float* bias, std::int64_t count);
  /// Of `x + residual`. `residual` and `bias` may be null.
  void (*layer_norm)(float* y, const float* x, const float* residual, const float* weight,
                     const float* bias, std::int64_t count, float epsilon, bool is_centred);
  /// In place. The scales are `step` apart, which is 0 or 1. `bias` may be null.
  void (*scale_and_shift)(float* row, const float* scales, std::int64_t step, const float* bias,
                          std::int64_t count);
  /// Keeps the larger of each pair in `row`, or a NaN.
  void (*keep_larger)(float* row, const float* other, std::int64_t count);
  /// Each run of `size` times Sylvester's matrix, and then times `factor`.
  void (*hadamard)(float* y, const float* x, std::int64_t count, int size, float factor);
  /// To the nearest, and saturated. NaN gives 0.
  void (*round_to_bytes)(std::int8_t* y, const float* x, std::int64_t count);
};

template <VectorWidth Width>
RowMath row_math_for();

/// The version for this processor.
RowMath row_math();

}  // namespace opweld

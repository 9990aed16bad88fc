// Vectorised work on one row of floats.
#pragma once

#include "device/cpu.hpp"

namespace opweld {

struct RowMath {
  /// In place, of `row + bias`. A row that is all minus infinity becomes zeros.
  void (*softmax)(float* row, const float* bias, std::int64_t count);
  /// Of `x + residual`. `residual` and `bias` may be null.
  void (*layer_norm)(float* y, const float* x, const float* residual, const float* weight,
                     const float* bias, std::int64_t count, float epsilon, bool is_centred);
};

template <VectorWidth Width>
RowMath row_math_for();

/// The version for this processor.
RowMath row_math();

}  // namespace opweld

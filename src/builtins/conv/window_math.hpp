// Vectorised work for convolving channels-last images where they lie.
#pragma once

#include "device/cpu.hpp"

namespace opweld {

/// y = windows @ filters + bias + residual, for some pixels and some of their channels.
struct WindowGemm {
  /// For each pixel and each tap of the filter, where its `inputs` numbers are.
  const float* const* windows;
  std::int64_t pixels;
  std::int64_t taps;
  std::int64_t inputs;
  /// A row for each tap and input.
  const float* filters;
  std::int64_t columns;
  const float* bias;      ///< May be null.
  const float* residual;  ///< May be null.
  float* y;
  std::int64_t stride;  ///< Of the rows of the residual and y.
  bool rectifies;
  std::int64_t filter_stride = stride;
};

/// Gemms are fastest for a multiple of this many columns.
constexpr std::int64_t window_columns = 64;

template <VectorWidth Width>
void multiply_windows(const WindowGemm& gemm);

}  // namespace opweld

// Vectorised work for convolving images that are stored a channel at a time.
#pragma once

#include "device/cpu.hpp"

namespace opweld {

/// What one tap of the filter reads from a plane, for each pixel of a block.
struct TapReads {
  const std::int32_t* offsets;  ///< 0 where it is outside.
  const float* inside;          ///< 1 or 0.
  /// For each vector of pixels, where one load has all that is inside; -1 if none does.
  const std::int32_t* starts;
};

/// Adds filters times patches to some rows of y, each a channel's pixels.
struct PlaneProduct {
  const float* filters;
  std::int64_t filter_stride;
  /// For each two vectors of pixels, `depth` times two vectors.
  const float* panels;
  std::int64_t depth;
  std::int64_t pixels;
  std::int64_t channels;
  float* y;
  std::int64_t y_stride;  ///< And the residual's.
  bool is_first;          ///< The sums start from the bias and the residual, which may be null.
  const float* bias;
  const float* residual;
  bool rectifies;
};

struct PlaneMath {
  static constexpr std::int64_t max_depth = 1024;

  std::int64_t lanes;
  /// Fills one place along the depth of `count` panels, which are `stride` apart.
  void (*pack)(float* panels, std::int64_t count, std::int64_t stride, const float* plane,
               const TapReads& reads);
  void (*multiply)(const PlaneProduct& product);
};

template <VectorWidth Width>
PlaneMath plane_math_for();

}  // namespace opweld

// The three transforms of Winograd's F(2x2, 3x3), which makes a quad of 2x2 pixels from a patch of
// 4x4 with 16 GEMMs where there were 36. Each works on a run of channels, and its 16 planes lie
// `plane` floats apart.
#pragma once

#include "device/cpu.hpp"

namespace opweld {

struct WinogradMath {
  /// From the patch's pixels, in row-major order.
  void (*transform_patch)(float* to, std::int64_t plane, const float* const* pixels,
                          std::int64_t count);
  /// From the filter's taps, which lie `step` floats apart.
  void (*transform_filter)(float* to, std::int64_t plane, const float* taps, std::int64_t step,
                           std::int64_t count);
  /// To the quad's pixels, with the bias and each one's residual. Any of those may be null.
  void (*transform_sums)(float* const* pixels, const float* const* residuals, const float* bias,
                         const float* sums, std::int64_t plane, std::int64_t count, bool rectifies);
};

template <VectorWidth Width>
WinogradMath winograd_math_for();

}  // namespace opweld

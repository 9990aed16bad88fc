// A `linear` that also does its share of the norms before and after it, which then need no kernel.
//
// With a row's mean m and r = 1 / sqrt(variance + epsilon), a norm of s is r (s g - m g) + b. The
// GEMM that makes s leaves `weighted`, s g, and `moments`, which give m and r. A GEMM that
// reads the norm then multiplies `weighted` as it is, and corrects the sums.
//
// So that s g overflows no sooner than s, s counts as y times `shrink`, which changes no norm.
//
// Its first inputs and `activation` are those of `linear`. The others are optional:
// - With `x_moments`, x @ weight.T becomes r (x @ weight.T - m `x_drift`).
// - With `residual_moments`, the residual becomes r (residual - m `residual_drift`).
// - With `norm_weight`, g times `shrink`, the outputs `weighted` and `moments` are for a norm with
//   the attributes `epsilon` and `centred`. Without it they are empty, as y is unless `keeps_y`.
//   Such a GEMM has no activation or epilogue.
//
// A row has a pair of moments for each `span` of its columns: the mean, or 0 for an RMS norm, and
// the mean square plus epsilon. Moments of rank 1 are those of every row.
#pragma once

#include <cstdint>

namespace opweld {

/// With few rows, tiles of any width may hold several such spans. With many, a span is as long as
/// a tile, so that its readers load less.
constexpr std::int64_t short_span = 32;

/// Whether the kernel takes a norm of this width.
constexpr bool has_moments(std::int64_t width) {
  return width > 0 && width % (2 * short_span) == 0 && width <= 2048;
}

}  // namespace opweld

// Measuring how far one tensor is from another.
#pragma once

#include "opweld/tensor.hpp"

namespace opweld {

/// An element matches if |found - expected| <= absolute + relative * |expected|. For two tensors of
/// integers, only `absolute` counts. NaN matches nothing, and an infinity only itself.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// How far one tensor is from another. A NaN, or an infinity that does not match, makes
/// `max_absolute_error` infinite, and counts as 0 in `relative_l2` and `cosine`. If that would hide
/// the only error, `relative_l2` is infinite and `cosine` is 0.
struct Comparison {
  std::int64_t elements = 0;
  std::int64_t mismatches = 0;  ///< Elements outside the tolerance.
  std::int64_t found_non_finite = 0;
  std::int64_t expected_non_finite = 0;
  double max_absolute_error = 0;
  double relative_l2 = 0;  ///< Infinite if only `expected` is all zeros.
  double cosine = 1;       ///< 0 if only one is all zeros.

  /// The element that is furthest outside its tolerance, or else nearest to it.
  Extents worst_index;
  double worst_found = 0;
  double worst_expected = 0;

  /// `mismatches` as a fraction of `elements`.
  double mismatch_share() const {
    return elements == 0 ? 0 : static_cast<double>(mismatches) / static_cast<double>(elements);
  }
};

/// Compares two tensors of any types, strides and devices. Throws if their shapes differ.
Comparison compare(const Tensor& found, const Tensor& expected, const Tolerance& tolerance = {});

}  // namespace opweld

// Kernel arguments that describe a tensor to sm_90's copy engine (TMA).
//
// The kernel's parameter is a `const __grid_constant__` struct of 128 bytes, aligned to 64, such as
// a CUtensorMap. A copy takes 128 bytes from each row of a box, swizzles them, and gives zeros for
// what lies outside the tensor. The tensor's address and strides must be multiples of 16 bytes.
#pragma once

#include <array>

#include "opweld/tactic.hpp"

namespace opweld {

/// A tensor map in tiled mode, for a tensor of 2 to 5 axes.
struct TileMap {
  /// An outer axis.
  struct Axis {
    Dim extent;
    Dim stride_bytes;
    Dim box;  ///< The extent of one copy along this axis.
  };

  Dim row_bytes;           ///< The innermost axis.
  std::vector<Axis> axes;  ///< The others, from the inside out.

  /// The kernel's argument, for this tensor.
  Argument of(const TensorDesc& tensor) const;
};

/// A tensor map in im2col mode, for dense channels-last images. One copy takes one filter tap for a
/// run of output pixels.
struct WindowMap {
  /// The width or the height.
  struct Axis {
    Dim extent;
    Dim first_corner;  ///< Negative in the padding.
    Dim last_corner;   ///< As an offset from the last pixel.
    Dim step;
  };

  Dim pixel_bytes;
  Axis width;
  Axis height;
  Dim images;
  Dim box_pixels;

  /// The kernel's argument, for this tensor.
  Argument of(const TensorDesc& tensor) const;
};

}  // namespace opweld

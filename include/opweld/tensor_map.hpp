// Kernel arguments that describe a tensor to sm_90's copy engine (TMA).
//
// The kernel's parameter is a `const __grid_constant__` struct of 128 bytes, aligned to 64, such as
// a CUtensorMap. A copy takes 128 bytes from each row of a box, swizzles them, and gives zeros for
// what lies outside the tensor. The tensor's address and strides must be multiples of 16 bytes.
#pragma once

#include <array>

#include "opweld/tactic.hpp"

namespace opweld {

/// Boxes of a tensor that has 2 to 5 axes.
struct TileMap {
  struct Axis {
    Dim extent;
    Dim stride_bytes;
    Dim box;  ///< How many of it one copy takes.
  };

  Dim row_bytes;           ///< The innermost axis.
  std::vector<Axis> axes;  ///< The others, from the inside out.

  Argument of(const TensorDesc& tensor) const;
};

/// One tap of a convolution's windows, from dense images whose channels are innermost (im2col).
struct WindowMap {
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

  Argument of(const TensorDesc& tensor) const;
};

}  // namespace opweld

// What the bodies of `conv2d` share.
#pragma once

#include "builtins/arrangement.hpp"
#include "builtins/gemm/gemm.hpp"
#include "opweld/declaration.hpp"
#include "vendor/cudnn.hpp"

namespace opweld {

struct Convolution : ConvolutionGeometry {
  /// Throws for attributes that make no sense.
  explicit Convolution(const Arguments& arguments);

  /// The row (axis 0) or column of x that a tap of the filter reads for one of y; -1 if none.
  std::int64_t source(int axis, std::int64_t index, std::int64_t tap, std::int64_t extent) const {
    const std::int64_t reach = tap * dilation[axis] - padding[axis];
    if (is_transposed && (index - reach) % stride[axis] != 0) return -1;
    const std::int64_t at =
        is_transposed ? (index - reach) / stride[axis] : index * stride[axis] + reach;
    return at >= 0 && at < extent ? at : -1;
  }
};

/// Adds the attributes that a Convolution reads.
Declaration with_geometry(const Declaration& op);

/// The shape of y. It checks x, the weight, and a bias of the result's type.
Shape convolution_shape(Signature& s, int spatial, DType result);

Condition is_depthwise(const Tactic& t);

/// Asks for x, the residual and y to be channels-last, and for the weight's axes in this order.
void arrange_channels_last(Tactic& t, const Order& weight = channels_last);

/// On the CPU: the patch of x that each of a tile's pixels is made from, as the rows of a matrix.
void copy_patches(const Call& call, const Convolution& c, const Tile& tile, const View& patches);

/// A generated kernel, which takes any convolution.
void convolve_by_elements(Tactic& t);
/// On a GPU: a depthwise convolution of channels-first images.
void convolve_planes(Tactic& t);

void convolve_plainly(Tactic& t);
void convolve_by_gemms(Tactic& t);
void convolve_windows(Tactic& t);
void convolve_by_winograd(Tactic& t);
void convolve_depthwise(Tactic& t);

}  // namespace opweld

// What the bodies of `conv2d` share.
#pragma once

#include "ops/product.hpp"
#include "ops/walks.hpp"

namespace opweld {

struct Convolution {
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

  Axes stride;
  Axes padding;
  Axes dilation;
  Axes output_padding;
  std::int64_t groups;
  bool is_transposed;
};

/// Has x, the residual and y channels-last, and the weight in this order.
void arrange_channels_last(Tactic& t, const Order& weight = channels_last);

void convolve_plainly(Tactic& t);
void convolve_by_products(Tactic& t);
void convolve_windows(Tactic& t);
void convolve_by_winograd(Tactic& t);
void convolve_depthwise(Tactic& t);
void convolve_with_cudnn(Tactic& t);

/// As 91900. Throws, with the remedy, if the library cannot be loaded.
std::int64_t cudnn_version();

}  // namespace opweld

// The geometry that convolutions and pools share.
#pragma once

#include "onnx/import/op.hpp"

namespace opweld::importing {

/// Each list has a number for each axis after the batch and the channels.
struct Window {
  /// The pads are those stated. `kernel` must be constant.
  Window(const Op& op, const Shape& kernel);
  /// For sliding over `x`: with the pads that `auto_pad` asks for.
  static Window over(const Op& op, const Expr& x, const Shape& kernel);

  int axes() const { return static_cast<int>(sizes.size()); }
  std::int64_t span(int axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }
  /// Sets both pads of an axis from their sum, by the rule of `auto_pad`.
  void share_padding(int axis, const Dim& total);
  /// How many places it has along an axis of this extent.
  Dim places(int axis, const Dim& extent) const;

  /// Each window of `x`, on new last axes. The pads hold `filling`, and what hangs beyond them
  /// holds `overhang`.
  Expr unfold(Expr x, const Element& filling, const Element& overhang) const;

  Axes sizes;
  Axes strides;
  Axes dilations;
  Shape before;
  Shape after;
  std::string_view auto_pad;
  bool rounds_up = false;
};

/// The extents after the batch and the channels.
Shape spatial_shape(const Expr& x);

}  // namespace opweld::importing

#include "onnx/import/operators/window.hpp"

namespace opweld::importing {

Shape spatial_shape(const Expr& x) {
  if (x.rank() < 3) fail("{} must be [batch, channels, ...]", x);
  const Shape shape = x.shape();
  return {shape.begin() + 2, shape.end()};
}

Window::Window(const Op& op, const Shape& kernel)
    : strides(op.sizes("strides", kernel.size(), 1)),
      dilations(op.sizes("dilations", kernel.size(), 1)),
      auto_pad(op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""})),
      rounds_up(op.flag("ceil_mode")) {
  for (const Dim& size : kernel) {
    if (!size.is_constant() || size.value() < 1 || size.value() > 1 << 20)
      fail("its window must be constant, and from 1 to 2^20, not {}", kernel);
    sizes.push_back(size.value());
  }
  const Axes pads =
      auto_pad == "VALID" ? Axes(2 * kernel.size()) : op.sizes("pads", 2 * kernel.size(), 0);
  before.assign(pads.begin(), pads.begin() + axes());
  after.assign(pads.begin() + axes(), pads.end());
}

Window Window::over(const Op& op, const Expr& x, const Shape& kernel) {
  Window window(op, kernel);
  const Shape extents = spatial_shape(x);
  if (extents.size() != kernel.size()) fail("the window {} does not fit {}", kernel, x);
  for (int i = 0; i < window.axes() && window.auto_pad.starts_with("SAME"); ++i) {
    window.share_padding(i, window.span(i) - 1 - (extents[i] - 1) % window.strides[i]);
    window.rounds_up = false;
  }
  return window;
}

void Window::share_padding(int axis, const Dim& total) {
  const Dim half = max(total, 0) / 2;
  before[axis] = auto_pad == "SAME_UPPER" ? half : max(total, 0) - half;
  after[axis] = max(total, 0) - before[axis];
}

Dim Window::places(int axis, const Dim& extent) const {
  const Dim room = extent + before[axis] + after[axis] - span(axis);
  if (!rounds_up) return room / strides[axis] + 1;
  // No window starts in the padding at the end.
  const Dim last = cdiv(room, strides[axis]);
  return last +
         (last * strides[axis] < extent + before[axis] || after[axis] + strides[axis] <= span(axis))
             .indicator();
}

Expr Window::unfold(Expr x, const Element& filling, const Element& overhang) const {
  const Shape extents = spatial_shape(x);
  for (int i = 0; i < axes(); ++i) x = x.pad(2 + i, before[i], after[i], filling);
  for (int i = 0; i < axes() && rounds_up; ++i) x = x.pad(2 + i, 0, strides[i] - 1, overhang);
  for (int i = 0; i < axes(); ++i) {
    x = x.call(
        "unfold",
        {{"axis", 2 + i}, {"size", sizes[i]}, {"step", strides[i]}, {"dilation", dilations[i]}});
    x = x.slice(2 + i, 0, places(i, extents[i]));
  }
  return x;
}

}  // namespace opweld::importing

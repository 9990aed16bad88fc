#include "core/layout.hpp"
#include "onnx/import/operators/operators.hpp"
#include "onnx/import/operators/window.hpp"

namespace opweld::importing {
namespace {

Shape kernel_of(const Op& op) {
  const Axes& sizes = op.attribute("kernel_shape").integers;
  return {sizes.begin(), sizes.end()};
}

// The built-in pools take the usual windows, and on the CPU are faster.
std::optional<Expr> built_in_pool(const char* builtin, const Expr& x, const Window& window,
                                  Attributes attributes) {
  Window plain = window;
  plain.rounds_up = false;
  Axes padding;
  for (int i = 0; i < window.axes(); ++i) {
    const Dim& pad = window.before[i];
    const bool is_usual = pad.is_constant() && identical(pad, window.after[i]) &&
                          2 * pad.value() <= window.sizes[i] && window.dilations[i] == 1;
    if (!is_usual || !identical(window.places(i, x.dim(2 + i)), plain.places(i, x.dim(2 + i))))
      return std::nullopt;
    padding.push_back(pad.value());
  }
  if (window.axes() != 2 || !is_model_float(x.dtype())) return std::nullopt;
  attributes.insert({{"window", window.sizes}, {"stride", window.strides}, {"padding", padding}});
  return x.call(builtin, attributes);
}

// The place of each element of `x`, with the last axis fastest or else the first spatial one.
Expr element_numbers(const Expr& x, bool is_column_major) {
  Axes order = x.axes_from(0);
  Shape shape = x.shape();
  if (is_column_major) {
    std::reverse(order.begin() + 2, order.end());
    std::reverse(shape.begin() + 2, shape.end());
  }
  return x.writer().arange(x.size()).reshape(shape).transpose(order);
}

Results max_pool(const Op& op) {
  const Expr x = op[0];
  const Window window = Window::over(op, x, kernel_of(op));
  if (const auto y = op.wants(1) ? std::nullopt : built_in_pool("max_pool2d", x, window, {}))
    return *y;
  const double lowest = is_float(x.dtype()) ? -HUGE_VAL : x.dtype() == i8 ? -128 : 0;
  const Expr windows = window.unfold(x, lowest, lowest);
  const Axes taps = windows.axes_from(x.rank());
  const Expr y = windows.reduce("reduce_max", taps);
  if (!op.wants(1)) return y;

  const auto in_rows = [&](const Expr& all) {
    return all.reshape_axes(x.rank(), window.axes(), {volume(kernel_of(op))});
  };
  const Expr numbers = in_rows(window.unfold(element_numbers(x, op.flag("storage_order")), -1, -1));
  const Expr values = in_rows(windows);
  const Expr is_largest = ((values == y.unsqueeze(-1)) | values.call("is_nan")) & (numbers >= 0);
  const Expr first = is_largest.cast(i32).call("argmax", {{"keep_axes", true}});
  return {y,
          op.writer.call("take_along_axis", {numbers, first}, {{"axis", -1}}).reshape(y.shape())};
}

Results average_pool(const Op& op) {
  const Expr x = op[0];
  const Window window = Window::over(op, x, kernel_of(op));
  const bool counts_padding = op.flag("count_include_pad");
  if (const auto y = built_in_pool("avg_pool2d", x, window, {{"count_padding", counts_padding}}))
    return *y;
  if (counts_padding && window.rounds_up && window.dilations != Axes(window.axes(), 1))
    fail(
        "ONNX's own test and ONNX Runtime disagree on count_include_pad with ceil_mode and "
        "dilations");
  const Expr windows = window.unfold(x.widened(), 0, 0);
  const Axes taps = windows.axes_from(x.rank());
  const Expr ones = op.writer.number(1, i32).broadcast(spatial_shape(x)).reshape_axes(0, 0, {1, 1});
  return (windows.sum(taps) /
          window.unfold(ones, counts_padding ? 1 : 0, 0).sum(taps).cast(windows.dtype()))
      .cast(x.dtype());
}

Expr lp_norm(const Op& op, const Expr& x, const Axes& axes, bool keeps_axes) {
  const auto p = static_cast<double>(op.count("p", 2));
  return x.widened()
      .call("abs")
      .with("pow", p)
      .sum(axes, keeps_axes)
      .with("pow", 1 / p)
      .cast(x.dtype());
}

Results lp_pool(const Op& op) {
  const Expr windows = Window::over(op, op[0], kernel_of(op)).unfold(op[0], 0, 0);
  return lp_norm(op, windows, windows.axes_from(op[0].rank()), false);
}

Results max_unpool(const Op& op) {
  const Expr x = op[0];
  const Window window = Window::over(op, x, kernel_of(op));
  Shape shape = x.shape();
  for (int i = 0; i < window.axes(); ++i)
    shape[2 + i] = (shape[2 + i] - 1) * window.strides[i] + window.span(i) - window.before[i] -
                   window.after[i];
  if (op.optional(2)) shape = op.extents(2);
  return op.writer
      .call("scatter", {op.writer.zeros({volume(shape)}, x.dtype()), op[1].flatten(), x.flatten()})
      .reshape(shape);
}

// Each element goes where it would be in the windows of the padded image.
Results columns_to_image(const Op& op) {
  const Expr columns = op[0];
  const Shape sizes = op.extents(1);
  const Axes block = op.constants(2);
  const Expr numbers = op.writer.arange(volume(sizes)).reshape(sizes).reshape_axes(0, 0, {1, 1});
  const Window window = Window::over(op, numbers, {block.begin(), block.end()});
  const Dim taps = volume(Shape(block.begin(), block.end()));
  const Expr places =
      op.reshaped(window.unfold(numbers, volume(sizes), 0), {-1, taps}).move_axis(1, 0).flatten();
  const Shape rows{columns.dim(0), columns.dim(1) / taps, places.size()};
  const Expr image = op.writer.zeros({rows[0], rows[1], volume(sizes) + 1}, columns.dtype());
  const Expr sums =
      op.writer.call("scatter", {image, places.broadcast(rows), columns.reshape(rows)},
                     {{"axis", 2}, {"reduction", "add"}});
  return sums.slice(2, 0, volume(sizes)).reshape_axes(2, 1, sizes);
}

Results max_roi_pool(const Op& op) {
  const Expr x = op[0];
  const Axes bins = op.sizes("pooled_shape", 2, 1);
  const Expr rois = op[1].widened();
  const Expr scaled = rois * op.real("spatial_scale", 1);
  const Expr corners = (scaled.call("abs") + 0.5).call("floor") * scaled.call("sign");
  // For each box and bin, whether each row or column is in it.
  const auto members = [&](int i) {
    const Expr start = corners.slice(1, 2 - i, 3 - i);
    const Expr size = (corners.slice(1, 4 - i, 5 - i) - start + 1).with("maximum", 1) / bins[i];
    const Expr bin = op.writer.arange(bins[i]).cast(size.dtype());
    const Expr places = op.writer.arange(x.dim(2 + i)).cast(size.dtype());
    return (places >= ((bin * size).call("floor") + start).unsqueeze(2)) &
           (places < (((bin + 1) * size).call("ceil") + start).unsqueeze(2));
  };
  const Expr images = x.gather(0, rois.at(1, 0).cast(i64));
  const Expr by_columns = members(1)
                              .reshape_axes(1, 0, {1, 1})
                              .choose(images.unsqueeze(3), -HUGE_VAL)
                              .reduce("reduce_max", {4});
  const Expr largest = members(0)
                           .unsqueeze(1)
                           .unsqueeze(4)
                           .choose(by_columns.unsqueeze(2), -HUGE_VAL)
                           .reduce("reduce_max", {3});
  return (largest == -HUGE_VAL).choose(0, largest);
}

}  // namespace

void add_pools(Translations& table) {
  table.add("MaxPool", max_pool);
  table.add("AveragePool", average_pool,
            "A node that sets all of `count_include_pad`, `ceil_mode` and `dilations` is refused, "
            "because ONNX's own test and ONNX Runtime disagree on the result");
  table.add("LpPool", lp_pool);
  table.add("GlobalMaxPool",
            [](const Op& op) { return op[0].reduce("reduce_max", op[0].axes_from(2), true); });
  table.add("GlobalAveragePool", [](const Op& op) { return op[0].mean(op[0].axes_from(2), true); });
  table.add("GlobalLpPool",
            [](const Op& op) { return lp_norm(op, op[0], op[0].axes_from(2), true); });
  table.add("MaxUnpool", max_unpool);
  table.add("Col2Im", columns_to_image);
  table.add("MaxRoiPool", max_roi_pool);
}

}  // namespace opweld::importing

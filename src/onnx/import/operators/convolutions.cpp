#include "onnx/import/operators/operators.hpp"
#include "onnx/import/operators/window.hpp"

namespace opweld::importing {
namespace {

// The part of each axis's padding that a built-in convolution can do: the same at both ends.
Axes even_padding(const Window& window) {
  Axes padding;
  for (int i = 0; i < window.axes(); ++i)
    padding.push_back(
        std::max<std::int64_t>(std::min(window.before[i].min(), window.after[i].min()), 0));
  return padding;
}

Expr call_convolution(const Op& op, const Window& window, const Exprs& inputs,
                      Attributes attributes) {
  if (window.axes() > 3) fail("opweld convolves along up to three axes");
  attributes.insert({{"stride", window.strides},
                     {"dilation", window.dilations},
                     {"groups", op.count("group", 1)}});
  return op.writer.call(formatted("conv{}d", window.axes()), inputs, attributes);
}

Results convolve_transposed(const Op& op) {
  const Expr weight = op[1];
  const Expr x = op.fitted(op[0], 1, weight.dim(0));
  Window window(op, spatial_shape(weight));
  const Axes extra = op.sizes("output_padding", window.axes(), 0);
  const Axes stated = op.integers("output_shape");
  if (x.rank() != weight.rank() || (!stated.empty() && std::ssize(stated) < window.axes()))
    fail("its shapes do not fit {}", weight);
  for (int i = 0; i < window.axes(); ++i) {
    const Dim whole = (x.dim(2 + i) - 1) * window.strides[i] + window.span(i) + extra[i];
    if (!stated.empty() || window.auto_pad.starts_with("SAME")) {
      const Dim wanted =
          stated.empty() ? x.dim(2 + i) * window.strides[i] : stated.end()[i - window.axes()];
      window.share_padding(i, whole - wanted);
      window.after[i] = whole - wanted - window.before[i];
    }
    window.after[i] = window.after[i] - extra[i];
  }

  // The built-in operator crops both ends alike, and then lengthens the last by under a stride.
  Axes padding;
  Axes lengthening;
  bool is_built_in = true;
  for (int i = 0; i < window.axes(); ++i) {
    const Dim gain = window.before[i] - window.after[i];
    const bool fits = window.before[i].is_constant() && gain.is_constant() && gain.value() >= 0 &&
                      gain.value() < window.strides[i];
    padding.push_back(fits ? window.before[i].value() : 0);
    lengthening.push_back(fits ? gain.value() : 0);
    is_built_in &= fits;
  }
  const Expr bias = op.optional(2);
  Expr y = call_convolution(
      op, window, {x, weight, is_built_in ? bias : Expr()},
      {{"transposed", true}, {"padding", padding}, {"output_padding", lengthening}});
  for (int i = 0; i < window.axes(); ++i)
    y = y.pad(2 + i, padding[i] - window.before[i], padding[i] - lengthening[i] - window.after[i],
              0);
  return bias && !is_built_in ? y + bias.along(1, y.rank()) : y;
}

// From [batch, channels, places..., taps...] to [batch, groups, places, group's channels * taps].
Expr patch_rows(const Expr& windows, int axes, const Dim& groups) {
  const Shape shape = windows.shape();
  const Dim places = volume(Shape(shape.begin() + 2, shape.begin() + 2 + axes));
  const Dim taps = volume(Shape(shape.begin() + 2 + axes, shape.end()));
  const Dim members = shape[1] / groups;
  return windows.reshape({shape[0], groups, members, places, taps})
      .move_axis(3, 2)
      .reshape_axes(3, 2, {members * taps});
}

// The filters as [groups, group's channels * taps, group's outputs], or with no first axis for one
// group.
Expr filter_columns(const Op& op, const Expr& weight, const Dim& groups) {
  const Expr rows = op.reshaped(weight, {groups, weight.dim(0) / groups, -1});
  return (identical(groups, 1) ? rows.at(0, 0) : rows).move_axis(-1, -2);
}

// From [batch, groups, places, group's outputs] to the image that has these windows.
Expr gemm_result_as_image(const Expr& product, const Expr& windows, int axes) {
  Shape shape = windows.shape();
  shape.resize(2 + axes);
  shape[1] = product.dim(1) * product.dim(3);
  return product.move_axis(3, 2).reshape(shape);
}

// Each tap is sampled at its own place, and the samples are then a convolution's windows.
Results deformable_convolution(const Op& op) {
  const Expr x = op[0];
  const Window window = Window::over(op, x, spatial_shape(op[1]));
  const int axes = window.axes();
  const Dim offset_groups = op.count("offset_group", 1);
  const Shape places = spatial_shape(op[2]);
  const Shape kernel = spatial_shape(op[1]);
  if (std::ssize(places) != axes) fail("its offsets {} do not fit {}", op[2], x);
  const Dim count = x.dim(0) * offset_groups;
  const Expr offsets = op[2].widened().reshape({count, volume(kernel), axes, volume(places)});
  Exprs coordinates;
  for (int i = axes; i-- > 0;) {
    const Expr taps = (op.writer.arange(kernel[i]) * window.dilations[i])
                          .along(i, axes)
                          .broadcast(kernel)
                          .reshape({volume(kernel), 1});
    const Expr starts = (op.writer.arange(places[i]) * window.strides[i] - window.before[i])
                            .along(i, axes)
                            .broadcast(places)
                            .flatten();
    const Expr pixels = offsets.at(2, i).cast(f64) + (taps + starts).cast(f64);
    coordinates.push_back((pixels * 2 + 1) / x.dim(2 + i) - 1);
  }
  const Expr grid = stack(coordinates, 3).reshape_axes(1, 0, Shape(std::max(axes - 2, 0), 1));
  const Dim members = x.dim(1) / offset_groups;
  Expr samples =
      op.writer.call("grid_sample", {x.reshape_axes(0, 2, {count, members}),
                                     axes == 1 ? op.reshaped(grid, {count, -1, 1}) : grid});
  samples = samples.reshape({count, members, volume(kernel), volume(places)});
  if (op.optional(4)) samples = samples * op[4].reshape({count, 1, volume(kernel), volume(places)});
  const Expr windows =
      samples.move_axis(3, 2).reshape_axes(0, 2, {x.dim(0), x.dim(1)}).reshape_axes(2, 1, places);
  const Dim groups = op.count("group", 1);
  const Expr y = gemm_result_as_image(
      matmul(op, patch_rows(windows, axes, groups), filter_columns(op, op[1], groups)), windows,
      axes);
  return op.optional(3) ? y + op[3].along(1, y.rank()) : y;
}

Results causal_convolution(const Op& op) {
  const Expr x = op[0];
  const std::int64_t dilation = op.count("dilation", 1);
  const Dim history = (op[1].dim(2) - 1) * dilation;
  const Expr padded = op.optional(3) ? concat({op[3], x}, 2) : x.pad(2, history, 0, 0);
  const Expr state = padded.slice(2, x.dim(2), x.dim(2) + history);
  if (identical(x.size(), 0)) return {x, state};
  const Expr y = op.writer.call("conv1d", {padded, op[1], op.optional(2)},
                                {{"groups", op[1].dim(0).value()}, {"dilation", Axes{dilation}}});
  return {op.choice("activation", {"none", "silu", "swish"}) == "none" ? y : y.call("silu"), state};
}

}  // namespace

Expr convolve(const Op& op, const Expr& given, const Expr& weight, const Expr& bias) {
  Expr x = op.fitted(given, 1, weight.dim(1) * op.count("group", 1));
  const Window window = Window::over(op, x, spatial_shape(weight));
  const Axes padding = even_padding(window);
  for (int i = 0; i < window.axes(); ++i)
    x = x.pad(2 + i, window.before[i] - padding[i], window.after[i] - padding[i], 0);
  return call_convolution(op, window, {x, weight, bias}, {{"padding", padding}});
}

Expr convolve_integers(const Op& op, const Expr& x, const Expr& x_zero, const Expr& weight,
                       const Expr& weight_zero) {
  const Window window = Window::over(op, x, spatial_shape(weight));
  const Dim groups = op.count("group", 1);
  const Expr zero = x_zero ? x_zero.reshape({}) : op.writer.number(0, x.dtype());
  const Expr windows = window.unfold(x, zero, zero);
  const bool is_per_filter =
      weight_zero && !identical(weight_zero.size(), 1) && !identical(groups, 1);
  const Expr zeros = is_per_filter ? op.reshaped(weight_zero, {groups, 1, -1}) : weight_zero;
  const Expr product = integer_matmul(op, patch_rows(windows, window.axes(), groups), zero,
                                      filter_columns(op, weight, groups), zeros);
  return gemm_result_as_image(product, windows, window.axes());
}

void add_convolutions(Translations& table) {
  constexpr const char* limit = "Only 1D, 2D and 3D. f64 is refused";
  table.add(
      "Conv", [](const Op& op) { return convolve(op, op[0], op[1], op.optional(2)); }, limit);
  table.add("ConvTranspose", convolve_transposed, limit);
  table.add("DeformConv", deformable_convolution);
  table.add("CausalConvWithState", causal_convolution);
}

}  // namespace opweld::importing

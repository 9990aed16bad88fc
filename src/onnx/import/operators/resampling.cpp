#include <cmath>

#include "onnx/import/operators/operators.hpp"
#include "onnx/import/operators/window.hpp"

namespace opweld::importing {
namespace {

// One axis that is resized. Its coordinates are f64, which no precision narrows.
struct ResizedAxis {
  int axis = 0;
  Dim size;
  /// The scale is the ratio of these two. Keeping them separate keeps a whole-number coordinate
  /// exact.
  Expr stretched;
  Expr original;
  bool is_whole_ratio = false;  ///< Whether the scale is exactly the size over the input's extent.
  Expr crop_start;
  Expr crop_end;
};

// floor(extent * scale) as an f32 gives it.
Dim scaled_extent(const Dim& extent, float scale) {
  if (!(scale > 0 && scale < 0x1p20)) fail("the scale {} is not positive, or is too large", scale);
  if (extent.is_constant())
    return static_cast<std::int64_t>(std::min(static_cast<float>(extent.value()) * scale, 0x1p60F));
  for (std::int64_t denominator = 1; denominator <= 4096; ++denominator) {
    const double numerator = std::round(double{scale} * static_cast<double>(denominator));
    if (static_cast<float>(numerator / static_cast<double>(denominator)) == scale)
      return extent * static_cast<std::int64_t>(numerator) / denominator;
  }
  return extent * std::llround(std::ldexp(scale, 36)) / (std::int64_t{1} << 36U);
}

class Resizer {
 public:
  explicit Resizer(const Op& op)
      : op_(op),
        mode_(op.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        coordinates_(op.opset < 11 ? "asymmetric"
                                   : op.choice("coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners", "asymmetric",
                                                "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        rounding_(op.opset < 11
                      ? "floor"
                      : op.choice("nearest_mode",
                                  {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  Expr run() {
    const std::vector<ResizedAxis> axes = resized_axes();
    if (const std::optional<Expr> y = built_in(axes)) return *y;
    const DType dtype = op_[0].dtype();
    Expr x = mode_ == "nearest" ? op_[0] : is_float(dtype) ? op_[0].widened() : op_[0].cast(f32);
    Expr is_outside;

    for (const ResizedAxis& each : axes) {
      const Dim extent = x.dim(each.axis);
      const Expr places = source_places(each, extent);
      x = mode_ == "nearest"
              ? x.gather(each.axis, nearest(places, each).cast(i64).clamp(0, extent - 1))
              : interpolated(x, each, places);
      if (!each.crop_start) continue;
      const Expr own = ((places < 0) | (places > extent - 1)).along(each.axis, x.rank());
      is_outside = is_outside ? is_outside | own : own;
    }
    if (is_outside) x = is_outside.choose(op_.real("extrapolation_value", 0), x);
    return (is_float(dtype) ? x : x.call("round")).cast(dtype);
  }

 private:
  Expr real(const Dim& number) const { return op_.writer.number(number, f64); }

  Expr given(std::size_t input) const {
    return op_.optional(input) && !identical(op_[input].size(), 0) ? op_[input] : Expr();
  }

  std::vector<ResizedAxis> resized_axes() const {
    const Axes listed = op_.has("axes") ? op_.integers("axes") : op_[0].axes_from(0);
    std::vector<ResizedAxis> axes;
    for (const std::int64_t axis : listed) axes.push_back({op_[0].axis(axis)});
    if (given(3)) {
      take_sizes(axes);
    } else {
      take_scales(axes);
    }
    if (coordinates_ == "tf_crop_and_resize") {
      for (std::size_t i = 0; i < axes.size(); ++i) {
        axes[i].crop_start = op_[1].at(0, i).cast(f64);
        axes[i].crop_end = op_[1].at(0, axes.size() + i).cast(f64);
      }
    }
    std::erase_if(axes, [&](const ResizedAxis& each) {
      const bool is_cropped =
          each.crop_start && !(each.crop_start.is_all(0) && each.crop_end.is_all(1));
      return each.is_whole_ratio && identical(each.size, op_[0].dim(each.axis)) && !is_cropped;
    });
    return axes;
  }

  void take_scales(std::vector<ResizedAxis>& axes) const {
    const std::vector<float> stated =
        op_.has("scales") ? op_.attribute("scales").reals : std::vector<float>();
    const Expr scales = stated.empty()
                            ? op_[op_.opset < 11 ? 1 : 2]
                            : op_.writer.constant(Tensor::of({std::ssize(stated)}, stated));
    if (!identical(scales.shape(), {axes.size()}))
      fail("it needs a scale for each of {} axes", axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Expr scale = scales.at(0, i);
      const Dim extent = op_[0].dim(axes[i].axis);
      const double known = scale.is_constant() ? scale.reals()[0] : 0;
      axes[i].size = scale.is_constant() ? scaled_extent(extent, static_cast<float>(known))
                                         : op_.writer.read_one(scale * extent, 0);
      axes[i].stretched = scale.cast(f64);
      axes[i].original = real(1);
      axes[i].is_whole_ratio = scale.is_constant() && known == std::floor(known);
    }
  }

  void take_sizes(std::vector<ResizedAxis>& axes) const {
    const Shape sizes = op_.extents(3);
    if (sizes.size() != axes.size()) fail("it needs a size for each of {} axes", axes.size());
    const std::string_view policy =
        op_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    // With an aspect ratio to keep, one axis gives the scale for all.
    Dim size = sizes.at(0);
    Dim extent = op_[0].dim(axes[0].axis);
    for (std::size_t i = 1; i < axes.size() && policy != "stretch"; ++i) {
      const Dim own = op_[0].dim(axes[i].axis);
      const Condition leads =
          policy == "not_larger" ? sizes[i] * extent < size * own : sizes[i] * extent > size * own;
      size = select(leads, sizes[i], size);
      extent = select(leads, own, extent);
    }
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Dim own = op_[0].dim(axes[i].axis);
      const bool stretches = policy == "stretch";
      axes[i] = {axes[i].axis,
                 stretches ? sizes[i] : (2 * own * size + extent) / max(2 * extent, 1),
                 real(stretches ? sizes[i] : size), real(stretches ? own : extent), stretches};
    }
  }

  std::optional<Expr> built_in(const std::vector<ResizedAxis>& axes) const {
    const Expr x = op_[0];
    if (x.rank() != 4 || !is_model_float(x.dtype()) || op_.flag("antialias") ||
        op_.flag("exclude_outside"))
      return std::nullopt;
    Shape size = spatial_shape(x);
    bool is_centred = coordinates_ == "half_pixel" || coordinates_ == "pytorch_half_pixel";
    for (const ResizedAxis& each : axes) {
      if (each.axis < 2 || !each.is_whole_ratio) return std::nullopt;
      size[each.axis - 2] = each.size;
      is_centred &= coordinates_ == "half_pixel" || (each.size == 1).never();
    }
    const bool is_nearest =
        mode_ == "nearest" && coordinates_ == "asymmetric" && rounding_ == "floor";
    if (!is_nearest &&
        !(mode_.ends_with("linear") && (is_centred || coordinates_ == "align_corners")))
      return std::nullopt;
    return op_.writer.call("resize", {x, op_.writer.shape(size)},
                           {{"mode", is_nearest ? "nearest" : "bilinear"},
                            {"align_corners", coordinates_ == "align_corners"}});
  }

  // Where each element of the result lies in the input.
  Expr source_places(const ResizedAxis& each, const Dim& extent) const {
    const Expr index = op_.writer.arange(each.size).cast(f64);
    const Expr is_alone = real(each.size) == 1;
    // With a scale of 1.7 as an f32, 17 must come to 10 and not just under, as it does in f32.
    const auto unscaled = [&](const Expr& place) {
      const Expr exact = place * each.original / each.stretched;
      return mode_ != "nearest" || each.is_whole_ratio
                 ? exact
                 : (exact < 0x1p22).choose(exact.cast(f32).cast(f64), exact);
    };
    if (coordinates_ == "asymmetric") return unscaled(index);
    if (coordinates_ == "tf_half_pixel_for_nn") return unscaled(index + 0.5);
    if (coordinates_ == "align_corners") return index * (extent - 1) / max(each.size - 1, 1);
    if (each.crop_start) {
      const Expr length = (each.crop_end - each.crop_start) * (extent - 1);
      return is_alone.choose(length * 0.5, index * length / max(each.size - 1, 1)) +
             each.crop_start * (extent - 1);
    }
    const Expr centred = unscaled(index + 0.5) - 0.5;
    if (coordinates_ == "half_pixel_symmetric")
      return centred + (real(extent) - unscaled(real(each.size))) * 0.5;
    return coordinates_ == "pytorch_half_pixel" ? is_alone.choose(0, centred) : centred;
  }

  Expr nearest(const Expr& places, const ResizedAxis& each) const {
    if (op_.opset < 11)
      return (each.stretched < each.original).choose(places.call("ceil"), places.call("floor"));
    if (rounding_ == "round_prefer_floor") return (places - 0.5).call("ceil");
    return rounding_ == "round_prefer_ceil" ? (places + 0.5).call("floor") : places.call(rounding_);
  }

  Expr weight_at(const Expr& distance) const {
    if (mode_ != "cubic") return (1.0 - distance).with("maximum", 0);
    const double a = op_.real("cubic_coeff_a", -0.75);
    const Expr near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
    const Expr far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
    return (distance <= 1).choose(near, (distance < 2).choose(far, 0));
  }

  Expr interpolated(const Expr& x, const ResizedAxis& each, const Expr& places) const {
    const Dim extent = x.dim(each.axis);
    // Antialiasing widens the filter by as much as the axis shrinks.
    const Expr widening =
        op_.flag("antialias") ? (each.original / each.stretched).with("maximum", 1) : real(1);
    const Dim reach = op_.writer.read_one((widening * (mode_ == "cubic" ? 2 : 1)).call("ceil"), 1);
    const Expr taps =
        (op_.writer.arange(2 * reach) - (reach - 1)).cast(f64).unsqueeze(1) + places.call("floor");
    Expr weights = weight_at((taps - places).call("abs") / widening);
    if (op_.flag("exclude_outside")) weights = ((taps >= 0) & (taps < extent)).choose(weights, 0);
    if (op_.flag("antialias") || op_.flag("exclude_outside"))
      weights = weights / weights.sum({0}, true);
    const Expr samples = x.gather(each.axis, taps.cast(i64).clamp(0, extent - 1));
    return (samples *
            weights.cast(x.dtype()).reshape_axes(2, 0, Shape(x.rank() - 1 - each.axis, 1)))
        .sum({each.axis});
  }

  const Op& op_;
  std::string_view mode_;
  std::string_view coordinates_;
  std::string_view rounding_;
};

Results grid_sample(const Op& op) {
  std::string_view mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);
  const Expr grid = op.fitted(op[1].widened(), 0, op.equal_extent(op[0].dim(0), op[1].dim(0)));
  const Expr x = op.fitted(is_float(op[0].dtype()) ? op[0] : op[0].cast(f64), 0, grid.dim(0));
  const std::string padding(op.choice("padding_mode", {"zeros", "border", "reflection"}));
  return op.writer
      .call("grid_sample", {x, grid},
            {{"mode", std::string(mode)},
             {"padding", padding},
             {"align_corners", op.flag("align_corners")}})
      .cast(op[0].dtype());
}

Results affine_grid(const Op& op) {
  const Expr theta = op[0].widened();
  const Shape size = op.extents(1);
  if (size.size() != 4 && size.size() != 5) fail("its size must have 4 or 5 numbers");
  const auto axes = static_cast<int>(size.size()) - 2;
  const auto column = [&](int i) { return theta.at(2, i).reshape_axes(1, 0, Shape(axes, 1)); };
  Expr grid = column(axes);
  for (int i = 0; i < axes; ++i) {
    const Dim extent = size.end()[-1 - i];
    const Expr index = op.writer.arange(extent).cast(f64);
    const Expr places = op.flag("align_corners") ? index * 2 / max(extent - 1, 1) - 1
                                                 : (index * 2 + 1) / extent - 1;
    grid = grid + column(i) * places.cast(theta.dtype()).along(axes - i, axes + 2);
  }
  return grid.cast(op[0].dtype());
}

Results roi_align(const Op& op) {
  const Expr boxes = op.fitted(op[1].widened(), 0, op[2].dim(0));
  const std::int64_t ratio = std::max<std::int64_t>(op.integer("sampling_ratio", 0), 0);
  const double scale = op.real("spatial_scale", 1);
  Shape sizes{op.count("output_height", 1), op.count("output_width", 1)};
  for (const int i : {0, 1}) {
    // One more, so that rounding cannot leave a sample out.
    const Expr most = ((boxes.at(1, 3 - i) - boxes.at(1, 1 - i)) * scale / sizes[i])
                          .reduce("reduce_max", {0})
                          .with("maximum", 0) +
                      2;
    sizes.push_back(ratio > 0 ? ratio : op.writer.read_one(most, 1, 1 << 20));
  }
  const bool is_centred =
      op.opset >= 16 && op.choice("coordinate_transformation_mode",
                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return op.writer.call("roi_align", {op[0], boxes, op[2], op.writer.shape(sizes)},
                        {{"mode", std::string(op.choice("mode", {"avg", "max"}))},
                         {"scale", scale},
                         {"sampling_ratio", ratio},
                         {"half_pixel", is_centred}});
}

}  // namespace

void add_resampling(Translations& table) {
  for (const char* name : {"Resize", "Upsample"})
    table.add(name, [](const Op& op) { return Resizer(op).run(); });
  table.add("GridSample", grid_sample, "Only 1D, 2D and 3D");
  table.add("AffineGrid", affine_grid);
  table.add("RoiAlign", roi_align);
}

}  // namespace opweld::importing

// Reading an image between its pixels, at places that come from the data.
#include "builtins/builtins.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

// One of the pixels along an axis that a sample is made of.
struct Tap {
  Dim index;
  Scalar weight;
  Scalar is_inside;
};

// `place` is a whole number. Outside the image, the nearest pixel stands in for it.
Tap tap_at(Indices& f, const Scalar& place, const Dim& extent, const Scalar& weight) {
  const Scalar last = value_of(extent - 1);
  const Scalar index = clamp(cast(clamp(place, 0, last), i64), 0, last);
  return {f.checked(index, extent, "x has no pixel"), weight, (place >= 0) & (place <= last)};
}

std::string choice_among(const Arguments& arguments, const char* name,
                         const std::vector<std::string>& choices) {
  auto chosen = arguments.attr<std::string>(name);
  if (std::ranges::count(choices, chosen) == 0)
    fail("the {} {} is not one of {}", name, chosen, join(choices));
  return chosen;
}

class GridAxis {
 public:
  GridAxis(Indices& f, Dim extent)
      : f_(f),
        extent_(std::move(extent)),
        aligns_(f.attr<bool>("align_corners")),
        padding_(choice_among(f, "padding", {"zeros", "border", "reflection"})) {}

  // Of a coordinate from -1 to 1.
  std::vector<Tap> taps(const Scalar& coordinate) const {
    const std::string mode = choice_among(f_, "mode", {"linear", "nearest", "cubic"});
    const Scalar size = value_of(extent_);
    Scalar place =
        aligns_ ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
    if (mode != "cubic") place = within(place);
    if (mode == "nearest") return {tap_at(f_, round(place), extent_, 1)};
    const Scalar low = floor(place);
    const Scalar past = place - low;
    if (mode == "linear")
      return {tap_at(f_, low, extent_, 1 - past), tap_at(f_, low + 1, extent_, past)};
    constexpr double a = -0.75;
    const auto near = [](const Scalar& x) { return ((a + 2) * x - (a + 3)) * x * x + 1; };
    const auto far = [](const Scalar& x) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; };
    const auto at = [&](int step, const Scalar& weight) {
      return tap_at(f_, within(low + step), extent_, weight);
    };
    return {at(-1, far(past + 1)), at(0, near(past)), at(1, near(1 - past)), at(2, far(2 - past))};
  }

 private:
  Scalar within(Scalar place) const {
    if (padding_ == "zeros") return place;
    if (padding_ == "reflection") {
      const double edge = aligns_ ? 0 : -0.5;
      const Scalar span = value_of(max(aligns_ ? extent_ - 1 : extent_, 1));
      place = edge + span - abs((place - edge) % (2 * span) - span);
    }
    return clamp(place, 0, value_of(extent_ - 1));
  }

  Indices& f_;
  Dim extent_;
  bool aligns_;
  std::string padding_;
};

// `from` has the index in x for the axes before those of `taps`.
Scalar interpolated(Indices& f, const Shape& from, std::span<const std::vector<Tap>> taps) {
  if (taps.empty()) return f.load("x", from);
  std::optional<Scalar> sum;
  for (const Tap& tap : taps[0]) {
    Shape deeper = from;
    deeper.push_back(tap.index);
    const Scalar share =
        where(tap.is_inside, interpolated(f, deeper, taps.subspan(1)) * tap.weight, 0);
    sum = sum ? *sum + share : share;
  }
  return sum.value();
}

void grid_sample_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const TensorDesc grid = s.input("grid");
  s.require(x.rank() >= 3 && x.rank() <= 5 && grid.rank() == x.rank(),
            "x and grid must have 3 to 5 axes, and the same number");
  s.require(grid.dim(0) == x.dim(0) && grid.dim(-1) == x.rank() - 2,
            "grid must be [batch, places..., coordinates] for x");
  Shape shape{x.dim(0), x.dim(1)};
  shape.insert(shape.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
  s.output("y", x.dtype(), shape);
}

void grid_sample_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"));
  const TensorDesc x = f.input("x");
  Shape in_grid = at;
  in_grid.erase(in_grid.begin() + 1);
  in_grid.emplace_back();
  std::vector<std::vector<Tap>> taps;
  for (int axis = 2; axis < x.rank(); ++axis) {
    in_grid.back() = x.rank() - 1 - axis;
    const Scalar coordinate = f.load("grid", in_grid);
    taps.push_back(
        GridAxis(f, x.dim(axis)).taps(cast(coordinate, compute_type(coordinate.dtype()))));
  }
  f.store("y", at, interpolated(f, {at[0], at[1]}, taps));
}

std::string grid_sample_in_onnx(OnnxForm& f) {
  if (f.input("x").rank() != 4) fail("only a grid_sample of 4 axes can be exported");
  const auto mode = f.attr<std::string>("mode");
  return f.node("GridSample", {f.tensor("x"), f.tensor_as("grid", f.output().dtype)},
                {{"mode", mode == "nearest" || f.has_opset(20) ? mode : "bi" + mode},
                 {"padding_mode", f.attr("padding")},
                 {"align_corners", f.attr<bool>("align_corners") ? 1 : 0}});
}

void roi_align_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Shape& sizes = s.input("sizes").values();
  s.require(x.rank() == 4 && sizes.size() == 4, "x must be [batch, channels, height, width]");
  s.require(s.input("images").rank() == 1 &&
                s.input("boxes").shape() == Shape{s.input("images").dim(0), 4},
            "boxes must be [count, 4], and images [count]");
  s.output("y", x.dtype(), {s.input("images").dim(0), x.dim(1), sizes[0], sizes[1]});
}

void roi_align_formula(Indices& f) {
  const Shape& y = f.output_shape("y");
  const Shape& sizes = f.input("sizes").values();
  const Shape at = f.over({y[0], y[1], y[2], y[3], sizes[2], sizes[3]}, {4, 5});
  const bool is_centred = f.attr<bool>("half_pixel");
  const int ratio = f.attr<int>("sampling_ratio");
  std::vector<std::vector<Tap>> taps;
  Scalar count = 1;
  Scalar is_sample = true;
  Scalar is_near = true;
  for (const int i : {0, 1}) {
    const auto edge = [&](int column) {
      return f.load("boxes", {at[0], column}) * f.attr<float>("scale") - (is_centred ? 0.5 : 0);
    };
    const Scalar start = edge(1 - i);
    const Scalar length = edge(3 - i) - start;
    const Scalar bin = (is_centred ? length : max(length, 1)) / value_of(y[2 + i]);
    const Scalar samples = ratio > 0 ? Scalar(ratio) : ceil(bin);
    const Scalar place =
        start + value_of(at[2 + i]) * bin + (value_of(at[4 + i]) + 0.5) * bin / samples;
    const Dim extent = f.input("x").dim(2 + i);
    const Scalar inside = clamp(place, 0, value_of(extent - 1));
    const Scalar low = floor(inside);
    taps.push_back(
        {tap_at(f, low, extent, 1 - (inside - low)), tap_at(f, low + 1, extent, inside - low)});
    count = count * samples;
    is_sample = is_sample & (value_of(at[4 + i]) < samples);
    is_near = is_near & (place >= -1) & (place <= value_of(extent));
  }
  const Dim image = f.checked(f.load("images", {at[0]}), f.input("x").dim(0), "x has no image {}");
  const Shape place(at.begin(), at.begin() + 4);
  if (choice_among(f, "mode", {"avg", "max"}) == "avg")
    return f.store("y", place,
                   row_sum(where(is_sample & is_near, interpolated(f, {image, at[1]}, taps), 0)) /
                       max(count, 1));
  // As ONNX defines it: the largest of the weighted corners.
  Scalar largest = -HUGE_VAL;
  for (const Tap& row : taps[0]) {
    for (const Tap& column : taps[1])
      largest = max(largest, f.load("x", {image, at[1], row.index, column.index}) * row.weight *
                                 column.weight);
  }
  largest = row_max(where(is_sample, where(is_near, largest, 0), -HUGE_VAL));
  f.store("y", place, where(count > 0, largest, 0));
}

std::string roi_align_in_onnx(OnnxForm& f) {
  const Shape& y = f.output().shape;
  return f.node("RoiAlign",
                {f.tensor("x"), f.tensor_as("boxes", f.output().dtype), f.tensor("images")},
                {{"mode", f.attr("mode")},
                 {"output_height", y[2].value()},
                 {"output_width", y[3].value()},
                 {"sampling_ratio", f.attr("sampling_ratio")},
                 {"spatial_scale", f.attr("scale")},
                 {"coordinate_transformation_mode",
                  f.attr<bool>("half_pixel") ? "half_pixel" : "output_half_pixel"}});
}

}  // namespace

void declare_sampling(PackBuilder& pack) {
  const Dim batch = some("batch", 2);
  const std::vector<ExampleInput> inputs{{"x", {batch, 3, some("height", 9, 1), 7}},
                                         {"grid", {batch, 5, some("width", 20), 2}, -1.3, 1.3}};
  with_onnx(grid_sample_in_onnx, pack.op("grid_sample"))
      .doc("x at the places in grid, whose coordinates run from -1 to 1, as PyTorch's grid_sample.")
      .input("x", {f32, f16, bf16, f64})
      .input("grid", {f32, f64})
      .attr<std::string>("mode", "linear")
      .attr<std::string>("padding", "zeros")
      .attr<bool>("align_corners", false)
      .output("y")
      .shapes(grid_sample_shapes)
      .formula(grid_sample_formula)
      .example(inputs)
      .example(inputs, {{"mode", "cubic"}, {"padding", "reflection"}, {"align_corners", true}});

  // ONNX's RoiAlign. `sizes` has the result's height and width, and then the most samples that any
  // bin has along each.
  with_onnx(roi_align_in_onnx, pack.op("roi_align"))
      .trait(internal_trait)
      .input("x", {f32, f16, bf16, f64})
      .input("boxes", {f32, f64})
      .input("images", {i64})
      .shape_input("sizes")
      .attr<std::string>("mode")
      .attr<float>("scale")
      .attr<int>("sampling_ratio")
      .attr<bool>("half_pixel")
      .output("y")
      .shapes(roi_align_shapes)
      .formula(roi_align_formula);
}

}  // namespace opweld

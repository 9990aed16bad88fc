#include <numeric>
#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

enum Mode { nearest, half_pixel, corners };

Mode mode_of(const Arguments& arguments) {
  const auto name = arguments.attr<std::string>("mode");
  const bool aligns = arguments.attr<bool>("align_corners");
  if (name == "bilinear") return aligns ? corners : half_pixel;
  if (name != "nearest" || aligns)
    fail("the mode must be bilinear, or nearest without align_corners; it is {}", name);
  return nearest;
}

void resize_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Shape& size = s.input("size").values();
  mode_of(s);
  s.require(x.rank() == 4 && size.size() == 2,
            "x must be [batch, channels, height, width], and size [height, width]");
  s.require(x.dim(2) > 0 && x.dim(3) > 0, "x has no pixel");
  s.output("y", x.dtype(), {x.dim(0), x.dim(1), size[0], size[1]});
}

// The two neighbours that an index of y lies between. Its position is a ratio of integers, so that
// no rounding picks another pixel.
struct Between {
  Dim low;
  Dim high;
  Scalar weight;  ///< Of `high`.

  static Between of(Mode mode, const Dim& index, Dim from, Dim to) {
    const Dim last = from - 1;
    // In its lowest terms, the usual ratio divides by a power of two.
    if (mode != corners && from.is_constant() && to.is_constant()) {
      const std::int64_t common = std::max<std::int64_t>(std::gcd(from.value(), to.value()), 1);
      from = from / common;
      to = to / common;
    }
    Dim numerator = index * (mode == corners ? from - 1 : from);
    Dim denominator = max(mode == corners ? to - 1 : to, 1);
    if (mode == half_pixel) {
      numerator = max((2 * index + 1) * from - to, 0);
      denominator = 2 * denominator;
    }
    const Dim low = numerator / denominator;
    return {low, min(low + 1, last),
            cast(value_of(numerator - low * denominator), f32) / value_of(denominator)};
  }

  Scalar mix(const Scalar& a, const Scalar& b) const { return a * (1 - weight) + b * weight; }
};

void resize_formula(Indices& f) {
  const Shape& x = f.input("x").shape();
  const Shape& y = f.output_shape("y");
  const Shape at = f.over(y);
  const Between rows = Between::of(mode_of(f), at[2], x[2], y[2]);
  const Between columns = Between::of(mode_of(f), at[3], x[3], y[3]);
  const auto pixel = [&](const Dim& row, const Dim& column) {
    return f.load("x", {at[0], at[1], row, column});
  };
  const auto along = [&](const Dim& row) {
    return columns.mix(pixel(row, columns.low), pixel(row, columns.high));
  };
  f.store("y", at,
          mode_of(f) == nearest ? pixel(rows.low, columns.low)
                                : rows.mix(along(rows.low), along(rows.high)));
}

std::string resize_in_onnx(OnnxForm& f) {
  const Mode mode = mode_of(f);
  return f.node("Resize", {f.tensor("x"), "", "", f.numbers(f.output().shape)},
                {{"mode", mode == nearest ? "nearest" : "linear"},
                 {"nearest_mode", "floor"},
                 {"coordinate_transformation_mode", mode == nearest   ? "asymmetric"
                                                    : mode == corners ? "align_corners"
                                                                      : "half_pixel"}});
}

}  // namespace

void declare_resize(PackBuilder& pack) {
  const Dim width = some("width", 12, 1);
  const std::vector<ExampleInput> inputs{{"x", {some("batch", 2), 8, some("height", 12, 1), width}},
                                         {"size", {7, 2 * width}}};
  with_onnx(resize_in_onnx, pack.op("resize"))
      .doc("x at another height and width, as PyTorch's interpolate with no antialiasing.")
      .input("x", model_floats())
      .shape_input("size")
      .attr<std::string>("mode", "nearest")
      .attr<bool>("align_corners", false)
      .output("y")
      .shapes(resize_shapes)
      .formula(resize_formula)
      .example(inputs)
      .example(inputs, {{"mode", "bilinear"}})
      .example(inputs, {{"mode", "bilinear"}, {"align_corners", true}});
}

}  // namespace opweld

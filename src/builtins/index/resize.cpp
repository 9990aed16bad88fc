#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "embedded/resize.cu.hpp"
#include "operator/onnx_form.hpp"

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

// As in resize.cu. The position is a ratio of integers, so that no rounding picks another pixel.
struct Between {
  Between(Mode mode, std::int64_t index, std::int64_t from, std::int64_t to) {
    const std::int64_t numerator = mode == nearest ? index * from
                                   : mode == half_pixel
                                       ? std::max<std::int64_t>((2 * index + 1) * from - to, 0)
                                       : index * (from - 1);
    const std::int64_t denominator = mode == nearest      ? to
                                     : mode == half_pixel ? 2 * to
                                                          : std::max<std::int64_t>(to - 1, 1);
    low = numerator / denominator;
    high = std::min(low + 1, from - 1);
    weight = static_cast<float>(numerator % denominator) / static_cast<float>(denominator);
  }

  float mix(float a, float b) const { return a * (1 - weight) + b * weight; }

  std::int64_t low;
  std::int64_t high;
  float weight;
};

template <class T>
void resize_pixel(const View& x, const View& y, Mode mode, const Extents& at) {
  const Between rows(mode, at[1], x.shape[2], y.shape[2]);
  const Between columns(mode, at[2], x.shape[3], y.shape[3]);
  T* to = y.as<T>() + y.offset({at[0], 0, at[1], at[2]});
  for (std::int64_t c = 0; c < y.shape[1]; ++c) {
    const T* plane = static_cast<const T*>(x.data) + at[0] * x.strides[0] + c * x.strides[1];
    const auto read = [&](std::int64_t row, std::int64_t column) {
      return plane[row * x.strides[2] + column * x.strides[3]];
    };
    const auto along = [&](std::int64_t row) {
      return columns.mix(read(row, columns.low), read(row, columns.high));
    };
    to[c * y.strides[1]] = mode == nearest ? read(rows.low, columns.low)
                                           : T(rows.mix(along(rows.low), along(rows.high)));
  }
}

void resize_on_cpu(Tactic& t) {
  follow_channels(t);
  t.callback([mode = mode_of(t)](const Call& call) {
    const View& x = call.input("x");
    const View& y = call.output("y");
    with_model_float(y.dtype, [&]<class T>(T) {
      for_each_row(call, {y.dim(0), y.dim(2), y.dim(3), y.dim(1)},
                   [&](const Extents& at) { resize_pixel<T>(x, y, mode, at); });
    });
  });
}

void resize_on_cuda(Tactic& t, std::int64_t lanes) {
  const TensorDesc y = t.output("y");
  const Kernel kernel = t.kernel("resize", y.dtype(), index_type(y.size()), follow_channels(t),
                                 lanes, static_cast<int>(mode_of(t)));
  launch_on_pixels(t, kernel.source(with_device_parts(embedded::resize_cu)), lanes, {});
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
      .cpu("pixels", resize_on_cpu)
      .cuda("vectors", [](Tactic& t) { resize_on_cuda(t, channel_lanes(t)); })
      .cuda("elements",
            [](Tactic& t) {
              t.last_resort();
              resize_on_cuda(t, 1);
            })
      .example(inputs)
      .example(inputs, {{"mode", "bilinear"}})
      .example(inputs, {{"mode", "bilinear"}, {"align_corners", true}});
}

}  // namespace opweld

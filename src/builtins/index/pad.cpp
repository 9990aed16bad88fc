#include <algorithm>
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/text.hpp"
#include "embedded/pad.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

struct Padding {
  enum Mode { constant, reflect, replicate };

  explicit Padding(const Arguments& arguments)
      : before(arguments.input("x").rank()), after(before) {
    constexpr std::array<std::string_view, 3> modes{"constant", "reflect", "replicate"};
    const auto* found = std::ranges::find(modes, arguments.attr<std::string>("mode"));
    if (found == modes.end())
      fail("the mode {} is not one of {}", arguments.attr("mode"), join(modes));
    mode = static_cast<Mode>(found - modes.begin());
    const auto pads = arguments.attr<Axes>("pads");
    if (pads.empty() || pads.size() % 2 != 0 || pads.size() > 2 * before.size() ||
        std::ranges::min(pads) < 0) {
      fail(
          "pads must be (before, after) pairs of 0 or more, from the last axis of x back; it is {}",
          arguments.attr("pads"));
    }
    for (std::size_t i = 0; i < pads.size(); ++i)
      (i % 2 == 0 ? before : after)[before.size() - 1 - i / 2] = pads[i];
  }

  // The index in x that one in y shows, or -1.
  std::int64_t source(std::size_t axis, std::int64_t index, std::int64_t extent) const {
    index -= before[axis];
    if (index >= 0 && index < extent) return index;
    if (mode == reflect) return index < 0 ? -index : 2 * (extent - 1) - index;
    return mode == constant ? -1 : index < 0 ? 0 : extent - 1;
  }

  Axes before;
  Axes after;
  Mode mode = constant;
};

void pad_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Padding padding(s);
  const auto value = s.attr<double>("value");
  const double stored = Tensor::of<double>({}, {value}).converted(x.dtype()).view().get(0);
  s.require(is_float(x.dtype()) ? std::isinf(stored) == std::isinf(value) : stored == value,
            "value must fit the type of x");
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t most = std::max(padding.before[axis], padding.after[axis]);
    if (most > 0 && padding.mode != Padding::constant) {
      s.require(shape[axis] > (padding.mode == Padding::reflect ? most : 0),
                "x is too small for these pads");
    }
    shape[axis] = shape[axis] + padding.before[axis] + padding.after[axis];
  }
  s.output("y", x.dtype(), shape, x.scale());
}

void pad_on_cpu(Tactic& t) {
  follow_order(t);
  t.callback([padding = Padding(t)](const Call& call) {
    const View& x = call.input("x");
    const View& y = call.output("y");
    const std::size_t last = y.shape.size() - 1;
    with_type(x.dtype, [&]<class T>(T) {
      const T value = convert_element<T>(call.attr<double>("value"));
      for_each_row(call, y.shape, [&](const Extents& index) {
        std::int64_t start = 0;
        bool is_inside = true;
        for (std::size_t axis = 0; axis < last; ++axis) {
          const std::int64_t at = padding.source(axis, index[axis], x.shape[axis]);
          start += at * x.strides[axis];
          is_inside &= at >= 0;
        }
        const T* from = x.as<T>();
        T* to = y.as<T>() + y.offset(index);
        for (std::int64_t i = 0; i < y.shape[last]; ++i) {
          const std::int64_t at = is_inside ? padding.source(last, i, x.shape[last]) : -1;
          to[i * y.strides[last]] = at < 0 ? value : from[start + at * x.strides[last]];
        }
      });
    });
  });
}

void pad_on_cuda(Tactic& t) {
  const Order order = follow_order(t);
  const Padding padding(t);
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  t.kernel("pad", x.dtype(), index_type(y.size()), x.rank(), static_cast<int>(padding.mode))
      .source(with_device_parts(embedded::pad_cu))
      .grid(cdiv(y.size(), 256))
      .block(256)
      .args(x, y, y.size(), in_order(x.shape(), order), in_order(x.strides(), order),
            in_order(y.shape(), order),
            in_order({padding.before.begin(), padding.before.end()}, order), t.attr("value"));
}

std::string pad_in_onnx(OnnxForm& f) {
  constexpr std::array modes{"constant", "reflect", "edge"};
  const Padding padding(f);
  const std::string pads = f.node("Concat",
                                  {f.numbers({padding.before.begin(), padding.before.end()}),
                                   f.numbers({padding.after.begin(), padding.after.end()})},
                                  {{"axis", 0}});
  return f.node("Pad", {f.tensor("x"), pads, f.scalar(f.attr<double>("value"), f.output().dtype)},
                {{"mode", modes.at(padding.mode)}});
}

}  // namespace

void declare_pad(PackBuilder& pack) {
  const Declaration pad =
      with_onnx(pad_in_onnx, pack.op("pad"))
          .doc("x with (before, after) more elements on each of its last axes, as PyTorch's pad.")
          .input("x", {f32, f16, bf16, i32, i64, i8, u8, boolean})
          .attr<Axes>("pads")
          .attr<std::string>("mode", "constant")
          .attr<double>("value", 0)
          .output("y")
          .shapes(pad_shapes)
          .cpu("rows", pad_on_cpu)
          .cuda("elements", pad_on_cuda);
  for (const char* mode : {"constant", "reflect", "replicate"}) {
    pad.example({{"x", {some("batch", 3), some("height", 9, 3), some("width", 40, 4)}}},
                {{"pads", {1, 3, 2, 0}}, {"mode", mode}, {"value", 1}});
  }
}

}  // namespace opweld

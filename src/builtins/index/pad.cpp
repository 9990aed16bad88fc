#include <algorithm>
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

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

void pad_formula(Indices& f) {
  const Padding padding(f);
  const TensorDesc x = f.input("x");
  const Shape at = f.over(f.output_shape("y"));
  Shape from = at;
  Condition is_inside = true;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (padding.before[axis] + padding.after[axis] == 0) continue;
    const Dim index = at[axis] - padding.before[axis];
    const Dim last = x.shape()[axis] - 1;
    if (padding.mode == Padding::constant) {
      is_inside = is_inside && index >= 0 && index <= last;
      from[axis] = index;
    } else {
      from[axis] = padding.mode == Padding::reflect ? min(max(index, -index), 2 * last - index)
                                                    : min(max(index, 0), last);
    }
  }
  const Scalar filling = cast(f.attr<double>("value"), x.dtype());
  f.store("y", at, where(value_of(is_inside), f.load("x", from, is_inside), filling));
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
          .formula(pad_formula);
  for (const char* mode : {"constant", "reflect", "replicate"}) {
    pad.example({{"x", {some("batch", 3), some("height", 9, 3), some("width", 40, 4)}}},
                {{"pads", {1, 3, 2, 0}}, {"mode", mode}, {"value", 1}});
  }
}

}  // namespace opweld

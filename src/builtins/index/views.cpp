// Operators that show the same memory another way, and the one that reads a shape.
#include <algorithm>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "codegen/indices.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

void reshape_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  Shape shape = s.input("shape").values();
  const auto is_open = [](const Dim& extent) { return identical(extent, -1); };
  s.require(std::count_if(shape.begin(), shape.end(), is_open) < 2,
            "only one extent of shape may be -1");
  if (const auto open = std::find_if(shape.begin(), shape.end(), is_open); open != shape.end()) {
    const Dim known = -volume(shape);
    s.require(known != 0, "-1 in shape has no one value beside a 0");
    *open = x.size() / known;
  }
  s.require(volume(shape) == x.size(), "shape must have the volume of x");
  s.output("y", x.dtype(), shape, x.scale());
}

void reshape_view(Tactic& t) {
  const Shape& shape = t.output("y").shape();
  const TensorDesc x = t.accept("x", Strides::any);
  if (const auto strides = reshaped_strides(x.shape(), x.strides(), shape)) return t.view(*strides);
  t.arrange("x", row_major(x.rank()));
  t.view(dense_strides(shape));
}

// A view's formula lets another formula read through it. `source` gives the index in x.
template <class Source>
std::function<void(Indices&)> shows(Source source) {
  return [source](Indices& f) {
    const Shape at = f.over(f.output_shape("y"));
    f.store("y", at, f.load("x", source(f, at)));
  };
}

Shape reshape_source(const Indices& f, const Shape& at) {
  return reshaped_index(at, f.output_shape("y"), f.input("x").shape());
}

Shape permuted(const Shape& values, const Arguments& arguments) {
  const auto order = arguments.attr<Axes>("order");
  std::vector<bool> taken(values.size());
  Shape result;
  for (const std::int64_t axis : order) {
    taken[axis_index(axis, values.size())] = true;
    result.push_back(values[axis_index(axis, values.size())]);
  }
  if (order.size() != values.size() || std::count(taken.begin(), taken.end(), false) > 0) {
    fail("order must list each of the {} axes of x once, but is [{}]", values.size(),
         join(order, ","));
  }
  return result;
}

Shape transpose_source(const Indices& f, const Shape& at) {
  const auto order = f.attr<Axes>("order");
  Shape source(at.size());
  for (std::size_t i = 0; i < at.size(); ++i) source[axis_index(order[i], at.size())] = at[i];
  return source;
}

struct Slice {
  std::size_t axis;
  Dim start;
  Dim stop;
  std::int64_t step;
  Dim rest;  ///< What the sizes of a split leave over.

  explicit Slice(const Arguments& arguments)
      : axis(axis_index(arguments.attr<std::int64_t>("axis"), arguments.input("x").shape().size())),
        step(arguments.attr<std::int64_t>("step")) {
    const Shape& range = arguments.input("range").values();
    if (range.size() != 2) fail("range must be [start, stop], but is {}", range);
    if (step < 1) fail("step must be positive, but is {}", step);
    const auto from_start = [&](const Dim& index) {
      return select(index < 0, index + arguments.input("x").shape()[axis], index);
    };
    start = from_start(range[0]);
    stop = from_start(range[1]);
  }

  // One part of a split.
  Slice(const Arguments& arguments, const Axes& sizes)
      : axis(axis_index(arguments.attr<std::int64_t>("axis"), arguments.input("x").shape().size())),
        step(1) {
    const auto part = arguments.attr<std::int64_t>("part");
    if (part < 0 || part >= std::ssize(sizes) || std::ranges::min(sizes) < -1 ||
        std::ranges::count(sizes, -1) > 1) {
      fail("sizes must have the part {}, and be 0 or more but for one -1; it is {}", part,
           arguments.attr("sizes"));
    }
    rest = arguments.input("x").shape()[axis];
    for (const std::int64_t size : sizes) rest = rest - std::max<std::int64_t>(size, 0);
    for (const std::int64_t size : std::span(sizes).first(part + 1)) {
      start = std::exchange(stop, stop + (size < 0 ? rest : size));
    }
  }

  static Slice of_range(const Arguments& arguments) { return Slice(arguments); }
  static Slice of_part(const Arguments& arguments) {
    return {arguments, arguments.attr<Axes>("sizes")};
  }
};

template <auto Read>
void slice_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Slice slice = Read(s);
  Shape shape = x.shape();
  s.require(slice.start >= 0 && slice.start <= slice.stop && slice.stop <= shape[slice.axis],
            formatted("range must lie within axis {} of x", slice.axis));
  shape[slice.axis] = cdiv(slice.stop - slice.start, slice.step);
  s.output("y", x.dtype(), shape, x.scale());
}

void split_shapes(Signature& s) {
  const Dim rest = Slice::of_part(s).rest;
  s.require(std::ranges::count(s.attr<Axes>("sizes"), -1) > 0 ? rest >= 0 : rest == 0,
            "sizes must add up to the axis of x");
  slice_shapes<Slice::of_part>(s);
}

template <auto Read>
void slice_view(Tactic& t) {
  const Slice slice = Read(t);
  Shape strides = t.accept("x", Strides::any).strides();
  const Dim stride = std::exchange(strides[slice.axis], strides[slice.axis] * slice.step);
  t.view(strides, slice.start * stride);
}

template <auto Read>
Shape slice_source(const Indices& f, Shape at) {
  const Slice slice = Read(f);
  at[slice.axis] = slice.start + at[slice.axis] * slice.step;
  return at;
}

Shape flip_source(const Indices& f, Shape at) {
  const std::size_t axis = axis_index(f.attr<int>("axis"), at.size());
  at[axis] = f.input("x").shape()[axis] - 1 - at[axis];
  return at;
}

Shape broadcast_source(const Indices& f, const Shape& at) {
  return broadcast_index(f.input("x").shape(), f.output_shape("y"), at);
}

void broadcast_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Shape& shape = s.input("shape").values();
  s.require(x.shape().size() <= shape.size(), "x has more axes than shape");
  for (int axis = -x.rank(); axis < 0; ++axis) {
    s.require(x.dim(axis) == 1 || x.dim(axis) == shape.end()[axis],
              "x does not broadcast to shape");
  }
  s.output("y", x.dtype(), shape, x.scale());
}

struct Unfolding {
  explicit Unfolding(const Arguments& arguments)
      : axis(axis_index(arguments.attr<int>("axis"), arguments.input("x").rank())),
        size(arguments.attr<std::int64_t>("size")),
        step(arguments.attr<std::int64_t>("step")),
        dilation(arguments.attr<std::int64_t>("dilation")) {
    if (std::min({size, step, dilation}) < 1)
      fail("size, step and dilation must be positive, but are {}, {} and {}", size, step, dilation);
  }

  std::size_t axis;
  std::int64_t size;
  std::int64_t step;
  std::int64_t dilation;
};

void unfold_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Unfolding window(s);
  Shape shape = x.shape();
  const Dim room = shape[window.axis] - Dim(window.size - 1) * window.dilation - 1;
  s.require(room >= 0, "x is smaller than the window");
  shape[window.axis] = room / window.step + 1;
  shape.emplace_back(window.size);
  s.output("y", x.dtype(), shape, x.scale());
}

void unfold_view(Tactic& t) {
  const Unfolding window(t);
  Shape strides = t.accept("x", Strides::any).strides();
  strides.push_back(strides[window.axis] * window.dilation);
  strides[window.axis] = strides[window.axis] * window.step;
  t.view(strides);
}

Shape unfold_source(const Indices& f, Shape at) {
  const Unfolding window(f);
  at[window.axis] = at[window.axis] * window.step + at.back() * window.dilation;
  at.pop_back();
  return at;
}

std::string unfold_in_onnx(OnnxForm& f) {
  const Unfolding window(f);
  const Shape& shape = f.output().shape;
  const auto multiples = [&](const Dim& count, std::int64_t step) {
    return f.node("Range", {f.scalar(0, i64), f.node("Squeeze", {f.numbers({count * step})}),
                            f.node("Squeeze", {f.numbers({step})})});
  };
  const std::string starts =
      f.node("Unsqueeze", {multiples(shape[window.axis], window.step), f.numbers({1})});
  const std::string places = f.node("Add", {starts, multiples(window.size, window.dilation)});
  const Order order = with_innermost(shape.size(), window.axis + 1);
  return f.node("Transpose", {f.node("Gather", {f.tensor("x"), places}, {{"axis", window.axis}})},
                {{"perm", Axes(order.begin(), order.end())}});
}

std::string reshape_in_onnx(OnnxForm& f) {
  return f.node("Reshape", {f.tensor("x"), f.numbers(f.output().shape)}, {{"allowzero", 1}});
}

std::string transpose_in_onnx(OnnxForm& f) {
  Axes order = f.attr<Axes>("order");
  for (std::int64_t& axis : order) axis = static_cast<std::int64_t>(axis_index(axis, order.size()));
  return order.empty() ? f.tensor("x") : f.node("Transpose", {f.tensor("x")}, {{"perm", order}});
}

std::string sliced(OnnxForm& f, const Dim& start, const Dim& stop, std::int64_t step) {
  const std::size_t axis = axis_index(f.attr<std::int64_t>("axis"), f.output().shape.size());
  return f.node("Slice", {f.tensor("x"), f.numbers({start}), f.numbers({stop}), f.numbers({axis}),
                          f.numbers({step})});
}

template <auto Read>
std::string slice_in_onnx(OnnxForm& f) {
  const Slice slice = Read(f);
  return sliced(f, slice.start, slice.stop, slice.step);
}

std::string flip_in_onnx(OnnxForm& f) { return sliced(f, -1, -Dim::unbounded, -1); }

std::string broadcast_in_onnx(OnnxForm& f) {
  return f.node("Expand", {f.tensor("x"), f.numbers(f.output().shape)});
}

}  // namespace

void declare_views(PackBuilder& pack) {
  const Dim n = some("n", 9);
  with_onnx(reshape_in_onnx, pack.op("reshape"))
      .doc("The elements of x in another shape, of which one extent may be -1.")
      .input("x")
      .shape_input("shape")
      .output("y")
      .shapes(reshape_shapes)
      .view(reshape_view)
      .formula(shows(reshape_source))
      .example({{"x", {n, 6}}, {"shape", {2, n, 3}}});

  with_onnx(transpose_in_onnx, pack.op("transpose"))
      .doc("x with axis order[i] as axis i.")
      .input("x")
      .attr<Axes>("order")
      .output("y")
      .shapes([](Signature& s) {
        s.output("y", s.input("x").dtype(), permuted(s.input("x").shape(), s),
                 s.input("x").scale());
      })
      .view([](Tactic& t) { t.view(permuted(t.accept("x", Strides::any).strides(), t)); })
      .formula(shows(transpose_source))
      .example({{"x", {n, 3, 5}}}, {{"order", {2, 0, 1}}});

  with_onnx(slice_in_onnx<Slice::of_range>, pack.op("slice"))
      .doc(
          "Every step-th element of [start, stop) along an axis. Negative numbers count from the "
          "end.")
      .input("x")
      .shape_input("range")
      .attr<int>("axis")
      .attr<int>("step", 1)
      .output("y")
      .shapes(slice_shapes<Slice::of_range>)
      .view(slice_view<Slice::of_range>)
      .formula(shows(slice_source<Slice::of_range>))
      .example({{"x", {n, 7}}, {"range", {1, -1}}}, {{"axis", 1}, {"step", 2}});

  with_onnx(slice_in_onnx<Slice::of_part>, pack.op("split"))
      .doc("One part of x, when an axis is cut into sizes, of which one may be -1.")
      .input("x")
      .attr<Axes>("sizes")
      .attr<int>("axis")
      .attr<int>("part")
      .output("y")
      .shapes(split_shapes)
      .view(slice_view<Slice::of_part>)
      .formula(shows(slice_source<Slice::of_part>))
      .example({{"x", {n + 5, 7}}}, {{"sizes", {2, -1, 3}}, {"axis", 0}, {"part", 2}});

  with_onnx(broadcast_in_onnx, pack.op("broadcast"))
      .doc("x repeated to a shape, by NumPy's rule.")
      .input("x")
      .shape_input("shape")
      .output("y")
      .shapes(broadcast_shapes)
      .view([](Tactic& t) {
        const TensorDesc x = t.accept("x", Strides::any);
        t.view(repeating_strides(x.shape(), x.strides(), t.output("y").shape()));
      })
      .formula(shows(broadcast_source))
      .example({{"x", {n, 1}}, {"shape", {2, n, 3}}});

  with_onnx(flip_in_onnx, pack.op("flip"))
      .doc("x with one axis reversed.")
      .input("x")
      .attr<int>("axis")
      .output_like("y", "x")
      .shapes([](Signature& s) { s.input("x").dim(s.attr<int>("axis")); })
      .view([](Tactic& t) {
        const TensorDesc x = t.accept("x", Strides::any);
        const int axis = t.attr<int>("axis");
        Shape strides = x.strides();
        strides[axis_index(axis, strides.size())] = -x.stride(axis);
        t.view(strides, max(x.dim(axis) - 1, 0) * x.stride(axis));
      })
      .formula(shows(flip_source))
      .example({{"x", {n, 16}}}, {{"axis", -1}});

  with_onnx(unfold_in_onnx, pack.op("unfold"))
      .doc("Windows of x along an axis, a step apart. A new last axis has each window's elements.")
      .input("x")
      .attr<int>("axis")
      .attr<std::int64_t>("size")
      .attr<std::int64_t>("step", 1)
      .attr<std::int64_t>("dilation", 1)
      .output("y")
      .shapes(unfold_shapes)
      .view(unfold_view)
      .formula(shows(unfold_source))
      .example({{"x", {n + 5, 7}}}, {{"axis", 0}, {"size", 3}, {"step", 2}, {"dilation", 2}});

  pack.op("shape_of")
      .doc("The extents of x.")
      .input("x")
      .output("shape")
      .shapes([](Signature& s) { s.shape_output("shape", s.input("x").shape()); })
      .example({{"x", {n, 7}}});
}

}  // namespace opweld

#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "embedded/reduce.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

// reduce.cu numbers them in this order.
enum class Kind { sum, mean, max, min, argmax };

// The axes of x that are kept, and those that are reduced.
struct Parts {
  Parts(const Arguments& arguments, Kind kind) {
    const int rank = arguments.input("x").rank();
    const Axes axes =
        kind == Kind::argmax ? Axes{arguments.attr<int>("axis")} : arguments.attr<Axes>("axes");
    std::vector<int> mentions(rank, axes.empty() ? 1 : 0);
    for (const std::int64_t axis : axes) {
      if (++mentions[axis_index(axis, rank)] > 1) fail("axes has {} twice", axis);
    }
    for (int axis = 0; axis < rank; ++axis) (mentions[axis] > 0 ? reduced : kept).push_back(axis);
  }

  Order kept;
  Order reduced;
};

void reduce_shapes(Signature& s, Kind kind) {
  const TensorDesc x = s.input("x");
  const Parts parts(s, kind);
  if (kind >= Kind::max)
    s.require(volume(in_order(x.shape(), parts.reduced)) > 0, "the axes of x to reduce are empty");
  Shape with_ones = x.shape();
  for (const int axis : parts.reduced) with_ones[axis] = 1;
  const DType dtype = kind == Kind::argmax ? i64
                      : kind == Kind::sum  ? sum_type(x.dtype())
                                           : x.dtype();
  s.output("y", dtype, s.attr<bool>("keep_axes") ? with_ones : in_order(x.shape(), parts.kept));
}

View part_of(const View& x, const Order& axes) {
  View part{x.data, x.dtype};
  for (const int axis : axes) {
    part.shape.push_back(x.shape[axis]);
    part.strides.push_back(x.strides[axis]);
  }
  return part;
}

// The results in one row of y, which are found side by side.
template <class T>
void reduce_row(Kind kind, const T* x, std::int64_t width, std::int64_t step, const View& reduced,
                const Run& y) {
  using Number = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
  thread_local std::vector<Number> values;
  thread_local std::vector<std::int64_t> places;
  values.assign(width, 0);
  places.assign(width, 0);
  Extents index = first_index(reduced.shape);
  const std::int64_t count = reduced.size();
  for (std::int64_t i = 0; i < count; ++i, advance(index, reduced.shape)) {
    const T* from = x + reduced.offset(index);
    for (std::int64_t j = 0; j < width; ++j) {
      const auto value = convert_element<Number>(from[j * step]);
      Number& best = values[j];
      if (kind <= Kind::mean) {
        if constexpr (std::is_integral_v<T>) {
          __builtin_add_overflow(best, value, &best);
        } else {
          best += value;
        }
      } else if (i == 0 ||
                 (!std::isnan(best) &&
                  (std::isnan(value) || (kind == Kind::min ? value < best : value > best)))) {
        std::tie(best, places[j]) = std::pair(value, i);
      }
    }
  }
  for (Number& value : values)
    value = kind == Kind::mean ? value / static_cast<Number>(count) : value;
  convert_run(
      y, kind == Kind::argmax ? Run{places.data(), i64} : Run{values.data(), dtype_of<Number>()},
      width);
}

void reduce_on_cpu(Tactic& t, Kind kind) {
  t.accept("x", Strides::any);
  t.callback([kind, parts = Parts(t, kind)](const Call& call) {
    const View kept = part_of(call.input("x"), parts.kept);
    const View reduced = part_of(call.input("x"), parts.reduced);
    const View y{call.output("y").data, call.output("y").dtype, kept.shape,
                 dense_strides(kept.shape)};
    const auto run = [&]<class T>(T) {
      for_each_row(call, kept.shape, [&](const Extents& at) {
        reduce_row(kind, kept.as<T>() + (reduced.size() > 0 ? kept.offset(at) : 0),
                   at.empty() ? 1 : kept.shape.back(), at.empty() ? 0 : kept.strides.back(),
                   reduced, {element_at(y, y.offset(at)), y.dtype});
      });
    };
    kept.dtype == i32   ? run(std::int32_t{})
    : kept.dtype == i64 ? run(std::int64_t{})
                        : with_model_float(kept.dtype, run);
  });
}

void reduce_on_cuda(Tactic& t, Kind kind, int lanes, bool is_inner) {
  const TensorDesc x = t.accept("x", Strides::any);
  const TensorDesc y = t.output("y");
  const Parts parts(t, kind);
  const Shape reduced = in_order(x.shape(), parts.reduced);
  t.kernel("reduce", x.dtype(), y.dtype(), index_type(max(y.size(), volume(reduced))),
           static_cast<int>(kind), parts.kept.size(), reduced.size(), lanes, is_inner)
      .source(with_device_parts(embedded::reduce_cu))
      .grid(cdiv(y.size(), 256 / lanes))
      .block(256)
      .overlap_previous()
      .args(x, y, y.size(), volume(reduced), in_order(x.shape(), parts.kept),
            in_order(x.strides(), parts.kept), reduced, in_order(x.strides(), parts.reduced));
}

template <Kind Which>
std::string reduce_in_onnx(OnnxForm& f) {
  constexpr std::array names{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"};
  const Order axes = Parts(f, Which).reduced;
  const int keeps = f.attr<bool>("keep_axes") ? 1 : 0;
  const auto reduced = [&](Kind kind, const std::string& x) {
    if (kind == Kind::argmax)
      return f.node("ArgMax", {x}, {{"axis", axes[0]}, {"keepdims", keeps}});
    return f.node(names.at(static_cast<int>(kind)), {x, f.numbers({axes.begin(), axes.end()})},
                  {{"keepdims", keeps}});
  };
  std::string y =
      reduced(Which, Which == Kind::sum ? f.tensor_as("x", f.output().dtype) : f.tensor("x"));
  if (Which < Kind::max || !is_float(f.input("x").dtype())) return y;
  const std::string nans = f.nan_mask("x");
  return f.node(
      "Where", {f.cast(reduced(Kind::max, nans), boolean),
                Which == Kind::argmax ? reduced(Which, nans) : f.scalar(NAN, f.output().dtype), y});
}

void declare_reduction(PackBuilder& pack, Kind kind, const char* name, const char* doc,
                       OnnxWriter write) {
  std::vector<DType> types = model_floats();
  if (kind != Kind::mean) types.insert(types.end(), {i32, i64});
  const Declaration op = with_onnx(write, pack.op(name)).doc(doc).input("x", types);
  kind == Kind::argmax ? op.attr<int>("axis", -1) : op.attr<Axes>("axes", {});
  op.attr<bool>("keep_axes", false)
      .output("y")
      .shapes([kind](Signature& s) { reduce_shapes(s, kind); })
      .cpu("rows", [kind](Tactic& t) { reduce_on_cpu(t, kind); })
      .cuda("warp_per_result", [kind](Tactic& t) { reduce_on_cuda(t, kind, 32, true); })
      .cuda("block_per_result", [kind](Tactic& t) { reduce_on_cuda(t, kind, 256, true); })
      .cuda("columns", [kind](Tactic& t) { reduce_on_cuda(t, kind, 8, false); })
      .example({{"x", {some("rows", 5, 1), some("length", 300, 1), some("width", 40)}}},
               {kind == Kind::argmax ? Attributes::value_type{"axis", 1}
                                     : Attributes::value_type{"axes", Axes{0, 1}}});
}

}  // namespace

void declare_reduce(PackBuilder& pack) {
  declare_reduction(pack, Kind::sum, "reduce_sum",
                    "The sum over some axes, or over all. Integers give i64.",
                    reduce_in_onnx<Kind::sum>);
  declare_reduction(pack, Kind::mean, "reduce_mean", "The mean over some axes, or over all.",
                    reduce_in_onnx<Kind::mean>);
  declare_reduction(pack, Kind::max, "reduce_max", "The largest over some axes, or over all.",
                    reduce_in_onnx<Kind::max>);
  declare_reduction(pack, Kind::min, "reduce_min", "The smallest over some axes, or over all.",
                    reduce_in_onnx<Kind::min>);
  declare_reduction(pack, Kind::argmax, "argmax", "The first index of the largest along an axis.",
                    reduce_in_onnx<Kind::argmax>);
}

}  // namespace opweld

#include <cmath>

#include <array>
#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

enum class Kind { sum, product, mean, max, min, argmax };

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
  if (kind == Kind::argmax || (kind >= Kind::max && !s.attr<bool>("allow_empty")))
    s.require(volume(in_order(x.shape(), parts.reduced)) > 0, "the axes of x to reduce are empty");
  Shape with_ones = x.shape();
  for (const int axis : parts.reduced) with_ones[axis] = 1;
  const DType dtype = kind == Kind::argmax ? i64
                      : kind < Kind::mean  ? sum_type(x.dtype())
                                           : x.dtype();
  s.output("y", dtype, s.attr<bool>("keep_axes") ? with_ones : in_order(x.shape(), parts.kept));
}

// The first index of the largest element.
Scalar first_largest(const Scalar& x, const Dim& length) {
  // A single max reduction is enough, over a key with the element in its high bits and the index in
  // its low bits.
  if (is_float(x.dtype()) && x.dtype() != f64 && length.max() <= 0xffffffff)
    return -row_max((ordered_bits(x) << 32) - row_position()) & 0xffffffff;
  return row_min(where((x == row_max(x)) | is_nan(x), row_position(), row_length()));
}

void reduce_formula(Indices& f, Kind kind) {
  const Parts parts(f, kind);
  const Shape& shape = f.input("x").shape();
  Shape at = f.over(shape, parts.reduced);
  const Scalar x = f.load("x", at);
  for (const int axis : parts.reduced) at[axis] = 0;
  if (!f.attr<bool>("keep_axes")) at = in_order(at, parts.kept);
  if (kind == Kind::argmax) return f.store("y", at, first_largest(x, shape[parts.reduced[0]]));
  constexpr std::array reductions{row_sum, row_product, row_mean, row_max, row_min};
  f.store("y", at, reductions.at(static_cast<int>(kind))(x));
}

template <Kind Which>
std::string reduce_in_onnx(OnnxForm& f) {
  constexpr std::array names{"ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin"};
  const Order axes = Parts(f, Which).reduced;
  const int keeps = f.attr<bool>("keep_axes") ? 1 : 0;
  const auto reduced = [&](Kind kind, const std::string& x) {
    if (kind == Kind::argmax)
      return f.node("ArgMax", {x}, {{"axis", axes[0]}, {"keepdims", keeps}});
    return f.node(names.at(static_cast<int>(kind)), {x, f.numbers({axes.begin(), axes.end()})},
                  {{"keepdims", keeps}});
  };
  std::string y =
      reduced(Which, Which < Kind::mean ? f.tensor_as("x", f.output().dtype) : f.tensor("x"));
  if (Which < Kind::max || !is_float(f.input("x").dtype())) return y;
  const std::string nans = f.nan_mask("x");
  return f.node(
      "Where", {f.cast(reduced(Kind::max, nans), boolean),
                Which == Kind::argmax ? reduced(Which, nans) : f.scalar(NAN, f.output().dtype), y});
}

void declare_reduction(PackBuilder& pack, Kind kind, const char* name, const char* doc,
                       OnnxWriter write) {
  std::vector<DType> types{f32, f16, bf16, f64};
  if (kind != Kind::mean) types.insert(types.end(), {i32, i64});
  const Declaration op = with_onnx(write, pack.op(name)).doc(doc).input("x", types);
  if (kind == Kind::sum || kind == Kind::product || kind == Kind::mean)
    op.trait(Trait::accumulates);
  if (kind == Kind::argmax) {
    op.attr<int>("axis", -1);
  } else {
    op.attr<Axes>("axes", {});
  }
  op.attr<bool>("keep_axes", false);
  if (kind == Kind::max || kind == Kind::min) op.attr<bool>("allow_empty", false);
  const double reach = kind == Kind::product ? 1 : 2;
  op.output("y")
      .shapes([kind](Signature& s) { reduce_shapes(s, kind); })
      .formula([kind](Indices& f) { reduce_formula(f, kind); })
      .example(
          {{"x", {some("rows", 5, 1), some("length", 300, 1), some("width", 40)}, -reach, reach}},
          {kind == Kind::argmax ? Attributes::value_type{"axis", 1}
                                : Attributes::value_type{"axes", Axes{0, 1}}});
}

}  // namespace

void declare_reduce(PackBuilder& pack) {
  declare_reduction(pack, Kind::sum, "reduce_sum",
                    "The sum over some axes, or over all. Integers give i64.",
                    reduce_in_onnx<Kind::sum>);
  declare_reduction(pack, Kind::product, "reduce_product",
                    "The product over some axes, or over all. Integers give i64.",
                    reduce_in_onnx<Kind::product>);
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

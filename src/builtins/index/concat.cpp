#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "embedded/concat.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

std::size_t axis_of(const Arguments& arguments) {
  return axis_index(arguments.attr<int>("axis"), arguments.input("x").shape().size());
}

void concat_shapes(Signature& s) {
  const TensorDesc first = s.input("x");
  const std::size_t axis = axis_of(s);
  Shape shape = first.shape();
  for (std::size_t i = 1; i < s.count("x"); ++i) {
    Shape other = s.input("x", i).shape();
    s.require(s.input("x", i).dtype() == first.dtype() && other.size() == shape.size(),
              "each x must have one type and rank");
    shape[axis] = shape[axis] + other[axis];
    other[axis] = shape[axis];
    s.require(other == shape,
              formatted("each x must have the same extents, but for axis {}", axis));
  }
  s.output("y", first.dtype(), shape, first.scale());
}

Order accept_all(Tactic& t) {
  for (std::size_t i = 1; i < t.count("x"); ++i) t.accept("x", Strides::any, i);
  return follow_order(t);
}

void concat_on_cpu(Tactic& t) {
  accept_all(t);
  t.callback([axis = axis_of(t)](const Call& call) {
    View place = call.output("y");
    for (std::size_t i = 0; i < call.count("x"); ++i) {
      place.shape = call.input("x", i).shape;
      copy_elements(place, call.input("x", i));
      place.data = element_at(place, place.shape[axis] * place.strides[axis]);
    }
  });
}

// `lanes` elements along the innermost axis move at once.
void concat_on_cuda(Tactic& t, std::int64_t lanes) {
  const Order order = accept_all(t);
  const TensorDesc y = t.output("y");
  const std::int64_t bytes = lanes * size_of(y.dtype());
  const auto in_words = [&](const TensorDesc& tensor) {
    Shape strides = in_order(tensor.strides(), order);
    t.guard(lanes == 1 || (identical(strides.back(), 1) && tensor.aligned(bytes) &&
                           tensor.dim(order.back()) % lanes == 0));
    for (Dim& stride : std::span(strides).first(strides.size() - 1)) {
      t.guard(stride % lanes == 0);
      stride = stride / lanes;
    }
    return strides;
  };
  Dim start;
  for (std::size_t i = 0; i < t.count("x"); ++i) {
    const TensorDesc x = t.input("x", i);
    Shape shape = in_order(x.shape(), order);
    shape.back() = shape.back() / lanes;
    t.kernel("place_part", index_type(x.size()), y.rank(), bytes)
        .source(with_device_parts(embedded::concat_cu))
        .grid(cdiv(volume(shape), 256))
        .block(256)
        .overlap_previous()
        .args(x, y, volume(shape), shape, in_words(x), in_words(y), start / lanes);
    start = start + x.shape()[axis_of(t)] * y.strides()[axis_of(t)];
  }
}

std::string concat_in_onnx(OnnxForm& f) {
  std::vector<std::string> parts;
  while (parts.size() < f.count("x")) parts.push_back(f.tensor("x", parts.size()));
  return f.node("Concat", parts, {{"axis", f.attr("axis")}});
}

}  // namespace

void declare_concat(PackBuilder& pack) {
  const Dim rows = some("rows", 9);
  with_onnx(concat_in_onnx, pack.op("concat"))
      .doc("The tensors, one after another along an axis.")
      .variadic_input("x")
      .attr<int>("axis")
      .output("y")
      .shapes(concat_shapes)
      .cpu("rows", concat_on_cpu)
      .cuda("vectors", [](Tactic& t) { concat_on_cuda(t, 16 / size_of(t.input("x").dtype())); })
      .cuda("elements",
            [](Tactic& t) {
              t.last_resort();
              concat_on_cuda(t, 1);
            })
      .example({{"x", {rows, 1, 32}}, {"x", {rows, some("length", 20), 32}}}, {{"axis", 1}})
      .example({{"x", {rows, 3}}, {"x", {rows, some("width", 40)}}, {"x", {rows, 16}}},
               {{"axis", -1}});
}

}  // namespace opweld

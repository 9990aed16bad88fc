#include <bit>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "codegen/scalar_node.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "embedded/cumsum.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

// A dense tensor as [outer, length, inner], where the sums run along the middle axis.
struct Lines {
  explicit Lines(const Tactic& t) {
    const Shape& shape = t.input("x").shape();
    const auto axis = shape.begin() + axis_index(t.attr<int>("axis"), shape.size());
    outer = volume(Shape(shape.begin(), axis));
    length = *axis;
    inner = volume(Shape(axis + 1, shape.end()));
  }

  Dim outer;
  Dim length;
  Dim inner;
};

// Sums `count` neighbouring lines, which start at the element `first`.
template <class Sum>
void sum_lines(const Call& call, std::int64_t first, std::int64_t count, std::int64_t length,
               std::int64_t inner) {
  const View& x = call.input("x");
  const View& y = call.output("y");
  thread_local std::vector<Sum> sums;
  // A lone line is converted in one run, and several lines a step at a time.
  const std::int64_t run = inner == 1 ? length : count;
  sums.assign(count + run, 0);
  const Run values{sums.data() + count, dtype_of<Sum>()};
  for (std::int64_t at = first; at < first + length * inner; at += std::max(run, inner)) {
    convert_run(values, {element_at(x, at), x.dtype}, run);
    // Either way, the sum before an element is `count` places before it.
    for (std::int64_t i = 0; i < run; ++i) sums[count + i] += sums[i];
    std::copy_n(sums.end() - count, count, sums.begin());
    convert_run({element_at(y, at), y.dtype}, values, run);
  }
}

void cumsum_on_cpu(const Call& call) {
  constexpr std::int64_t most_lines = 256;
  const View& x = call.input("x");
  const std::size_t axis = axis_index(call.attr<int>("axis"), x.shape.size());
  const std::int64_t length = x.shape[axis];
  const std::int64_t inner = x.strides[axis];
  const auto sum = is_float(x.dtype) ? sum_lines<double> : sum_lines<std::uint64_t>;
  for_each_row(call, {x.size() / length / inner, ceil_divide(inner, most_lines), length},
               [&](const Extents& at) {
                 const std::int64_t line = at[1] * most_lines;
                 sum(call, at[0] * length * inner + line, std::min(most_lines, inner - line),
                     length, inner);
               });
}

// The tiling that cumsum.cu describes.
void cumsum_on_cuda(Tactic& t, std::int64_t lanes) {
  constexpr std::int64_t threads = 256;
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  const Lines lines(t);
  const bool is_along = identical(lines.inner, 1);
  t.guard((is_along ? lines.length : lines.inner) % lanes == 0);
  t.guard(x.aligned(lanes * size_of(x.dtype())) &&
          y.aligned(std::min<std::int64_t>(lanes * size_of(y.dtype()), 16)));

  const auto power_above = [&](const Dim& count, std::int64_t most) {
    return static_cast<std::int64_t>(
        std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(t.typical(count), 1, most)));
  };
  const Dim columns = is_along ? 1 : lines.inner / lanes;
  const Dim places = is_along ? lines.length / lanes : lines.length;
  const std::int64_t across = power_above(columns, lanes > 1 ? 16 : 32);
  const std::int64_t steps =
      power_above(cdiv(places, 32 / across), lanes * size_of(y.dtype()) >= 16 && is_along ? 4 : 8);
  const std::int64_t along = power_above(cdiv(places, steps), threads / across);
  const Dim tiles = cdiv(lines.outer * columns, threads / along);
  const Dim chunks = cdiv(places, along * steps);

  const DType sum = compute_type(y.dtype());
  const Dim slots =
      select(chunks > 1,
             tiles * (chunks + cdiv(chunks, 32)) * (threads / along) * (is_along ? 1 : lanes), 0);
  const Dim bytes = select(chunks > 1, 16 + slots * 2 * size_of(sum), 0);
  const Argument posts = t.workspace(bytes);
  if (chunks.max() > 1) t.memset(posts, bytes);
  t.kernel("cumsum", x.dtype(), y.dtype(), sum, is_along, lanes, steps, across, along)
      .source(embedded::cumsum_cu)
      .grid(tiles * chunks)
      .block(threads)
      .args(x, y, posts, Shape{lines.outer * columns, columns, places, tiles, chunks});
}

std::string cumsum_in_onnx(OnnxForm& f) {
  return f.node("CumSum", {f.tensor_as("x", f.output().dtype), f.scalar(f.attr<int>("axis"), i64)});
}

}  // namespace

void declare_cumsum(PackBuilder& pack) {
  with_onnx(cumsum_in_onnx, pack.op("cumsum"))
      .trait(Trait::accumulates)
      .doc("The running sum along an axis. Integers give i64.")
      .input("x", {f32, f16, bf16, f64, i32, i64})
      .attr<int>("axis", -1)
      .output("y")
      .shapes([](Signature& s) {
        const TensorDesc x = s.input("x");
        x.dim(s.attr<int>("axis"));
        s.output("y", sum_type(x.dtype()), x.shape());
      })
      .cpu(cumsum_on_cpu)
      .cuda("vectors",
            [](Tactic& t) { cumsum_on_cuda(t, 16 / size_of(sum_type(t.input("x").dtype()))); })
      .cuda("elements", [](Tactic& t) { cumsum_on_cuda(t, 1); })
      .example({{"x", {some("rows", 9), some("width", 700)}}})
      .example({{"x", {2, some("length", 40), 3}}}, {{"axis", 1}});
}

}  // namespace opweld

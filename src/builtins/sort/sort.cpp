// Sorting along an axis. Equal elements keep their order, and NaN is the largest.
#include <bit>
#include <numeric>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "embedded/sort.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

std::size_t sorted_axis(const Arguments& arguments) {
  return axis_index(arguments.attr<int>("axis"), arguments.input("x").rank());
}

void describe_sorted(Signature& s, const Dim& kept) {
  Shape shape = s.input("x").shape();
  const Dim length = std::exchange(shape[sorted_axis(s)], kept);
  s.require(kept <= length, "k is larger than the axis of x");
  s.require(length < std::int64_t{1} << 31U, "the axis of x is too long to sort");
  s.output("values", s.input("x").dtype(), shape);
  s.output("indices", i64, shape);
}

void topk_shapes(Signature& s) {
  s.require(s.input("k").values().size() == 1, "k must be one number");
  describe_sorted(s, s.input("k").values()[0]);
}

void arrange_lines(Tactic& t) {
  for (const char* name : {"x", "values", "indices"})
    t.arrange(name, with_innermost(t.input("x").rank(), sorted_axis(t)));
}

template <class Key>
void sort_lines(const Call& call, std::size_t axis, bool descends) {
  const View& x = call.input("x");
  const View& values = call.output("values");
  const std::int64_t length = x.shape[axis];
  const std::int64_t kept = values.shape[axis];
  for_each_row(call, {x.size() / length, length}, [&](const Extents& at) {
    thread_local std::vector<Key> keys;
    thread_local std::vector<std::int64_t> order;
    keys.resize(length);
    order.resize(length);
    convert_run({keys.data(), dtype_of<Key>()}, {element_at(x, at[0] * length), x.dtype}, length);
    std::iota(order.begin(), order.end(), 0);
    const auto is_first = [key = keys.data(), descends](std::int64_t a, std::int64_t b) {
      if (key[a] < key[b] || key[b] < key[a]) return (key[a] < key[b]) != descends;
      return std::isnan(key[a]) == std::isnan(key[b]) ? a < b : std::isnan(key[a]) == descends;
    };
    std::nth_element(order.begin(), order.begin() + kept, order.end(), is_first);
    std::sort(order.begin(), order.begin() + kept, is_first);
    std::copy_n(order.begin(), kept, call.output("indices").as<std::int64_t>() + at[0] * kept);
    for (std::int64_t i = 0; i < kept; ++i)
      convert_run({element_at(values, at[0] * kept + i), x.dtype},
                  {element_at(x, at[0] * length + order[i]), x.dtype}, 1);
  });
}

void sort_on_cpu(Tactic& t, bool descends) {
  arrange_lines(t);
  const DType dtype = t.input("x").dtype();
  const auto sort = is_float(dtype) ? sort_lines<double>
                    : dtype == u64  ? sort_lines<std::uint64_t>
                                    : sort_lines<std::int64_t>;
  t.callback(
      [sort, axis = sorted_axis(t), descends](const Call& call) { sort(call, axis, descends); });
}

// The steps that sort.cu describes.
void sort_on_cuda(Tactic& t, bool descends) {
  constexpr int entry_bytes = 16;
  constexpr int threads = 256;
  arrange_lines(t);
  const TensorDesc x = t.input("x");
  Shape others = x.shape();
  const Dim length = std::exchange(others[sorted_axis(t)], 1);
  const Dim lines = volume(others);
  const Dim kept = t.output("values").shape()[sorted_axis(t)];
  const auto tile = static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(t.typical(length), 64, 1024)));
  const std::array sides{t.workspace(x.size() * entry_bytes),
                         t.workspace(select(length > tile, x.size() * entry_bytes, 0))};
  t.kernel("sort_tiles", x.dtype(), tile)
      .source(embedded::sort_cu)
      .grid(lines * cdiv(length, tile))
      .block(tile / 2)
      .args(x, sides[0], length, kept, descends);
  Dim merges = 0;
  std::size_t side = 0;
  for (std::int64_t run = tile; run < std::min<std::int64_t>(length.max(), std::int64_t{1} << 31U);
       run *= 2, side = 1 - side) {
    const Dim entries = lines * cdiv(length, run) * min(kept, run);
    t.kernel("merge_runs")
        .source(embedded::sort_cu)
        .grid(select(length > run, cdiv(entries, threads), 0))
        .block(threads)
        .args(sides[side], sides[1 - side], lines, length, kept, run);
    merges = merges + (length > run).indicator();
  }
  t.kernel("store_sorted", x.dtype())
      .source(embedded::sort_cu)
      .grid(cdiv(lines * kept, threads))
      .block(threads)
      .args(x, sides[0], sides[1], merges % 2, t.output("values"), t.output("indices"), lines,
            length, kept);
}

template <bool IsTopk>
bool is_descending(const Arguments& arguments) {
  return arguments.attr<bool>(IsTopk ? "largest" : "descending");
}

template <bool IsTopk>
std::string sort_in_onnx(OnnxForm& f) {
  return f.last_node("TopK", {f.tensor("x"), f.numbers({f.output().shape[sorted_axis(f)]})},
                     {{"axis", f.attr("axis")}, {"largest", is_descending<IsTopk>(f) ? 1 : 0}});
}

template <bool IsTopk>
Declaration with_sorting(const Declaration& op) {
  with_onnx(sort_in_onnx<IsTopk>, op);
  return op.trait(Trait::bounded)
      .attr<int>("axis", -1)
      .template attr<bool>(IsTopk ? "largest" : "descending", IsTopk)
      .output("values")
      .output("indices")
      .cpu("reference", [](Tactic& t) { sort_on_cpu(t, is_descending<IsTopk>(t)); })
      .cuda("merges", [](Tactic& t) { sort_on_cuda(t, is_descending<IsTopk>(t)); });
}

}  // namespace

void declare_sort(PackBuilder& pack) {
  with_sorting<false>(pack.op("sort").input("x"))
      .doc("x in rising order along an axis, and where each element was.")
      .shapes([](Signature& s) { describe_sorted(s, s.input("x").shape()[sorted_axis(s)]); })
      .example({{"x", {some("length", 3000), 2}}}, {{"axis", 0}});
  with_sorting<true>(pack.op("topk").input("x").shape_input("k"))
      .doc("The k largest, or smallest, along an axis in their order, and where each was.")
      .shapes(topk_shapes)
      .example({{"x", {some("rows", 3), some("length", 5000, 7)}}, {"k", {7}}});
}

}  // namespace opweld

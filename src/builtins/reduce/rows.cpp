// Operators that make a row of each row along an axis.
#include <array>
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/row_math.hpp"
#include "core/integer.hpp"
#include "embedded/rows.cu.hpp"
#include "operator/onnx_form.hpp"
#include "vendor/floats.hpp"

namespace opweld {
namespace {

// Makes the rows of x and y adjacent runs of memory, and returns their number.
Dim arrange_rows(Tactic& t) {
  const int rank = t.input("x").rank();
  Order order = with_innermost(rank, axis_index(t.attr<int>("axis"), rank));
  for (const char* name : {"x", "y"}) t.arrange(name, order);
  order.pop_back();
  return volume(in_order(t.input("x").shape(), order));
}

// `body(x, y, start, width)` does one row.
void rows_on_cpu(Tactic& t, void (*body)(const View&, const View&, std::int64_t, std::int64_t)) {
  arrange_rows(t);
  t.callback([body](const Call& call) {
    const View& x = call.input("x");
    const View& y = call.output("y");
    const std::int64_t width = x.dim(call.attr<int>("axis"));
    for_each_row(call, {x.size() / width, width},
                 [&](const Extents& at) { body(x, y, at[0] * width, width); });
  });
}

void softmax_row(const View& x, const View& y, std::int64_t start, std::int64_t width) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const Floats result(y, start, 1, width, width, scratch[0]);
  std::fill_n(result.data, width, 0);
  row_math().softmax(result.data, read_floats(x, start, width, scratch[1]), width);
  result.store();
}

void cumsum_row(const View& x, const View& y, std::int64_t start, std::int64_t width) {
  const auto run = [&]<class Sum>(Sum sum) {
    thread_local std::vector<Sum> row;
    row.resize(width);
    convert_run({row.data(), dtype_of<Sum>()}, {element_at(x, start), x.dtype}, width);
    for (Sum& value : row) value = sum += value;
    convert_run({element_at(y, start), y.dtype}, {row.data(), dtype_of<Sum>()}, width);
  };
  is_float(x.dtype) ? run(0.0) : run(std::uint64_t{0});
}

void launch_on_rows(Tactic& t, const Kernel& kernel, int threads) {
  const Dim rows = arrange_rows(t);
  const int rows_per_block = threads == 32 ? 4 : 1;
  kernel.source(with_device_parts(embedded::rows_cu))
      .grid(cdiv(rows, rows_per_block))
      .block(threads, rows_per_block)
      .overlap_previous()
      .args(t.input("x"), t.output("y"), rows, t.input("x").dim(t.attr<int>("axis")));
}

// ONNX's own gives NaN for a row that is all minus infinity.
std::string softmax_in_onnx(OnnxForm& f) {
  const DType dtype = f.output().dtype;
  const std::string is_hidden = f.node("Equal", {f.tensor_as("x", f32), f.scalar(-HUGE_VAL, f32)});
  const std::string all_hidden =
      f.node("ReduceMin", {f.cast(is_hidden, f32), f.numbers({f.attr<int>("axis")})});
  return f.node("Where", {f.cast(all_hidden, boolean), f.scalar(0, dtype),
                          f.node("Softmax", {f.tensor("x")}, {{"axis", f.attr("axis")}})});
}

Declaration declare_row_operator(PackBuilder& pack, const char* name, std::vector<DType> types,
                                 OnnxWriter write) {
  return with_onnx(write, pack.op(name))
      .input("x", std::move(types))
      .attr<int>("axis", -1)
      .output("y")
      .shapes([](Signature& s) {
        const TensorDesc x = s.input("x");
        x.dim(s.attr<int>("axis"));
        s.output("y", sum_type(x.dtype()), x.shape());
      })
      .example({{"x", {some("rows", 9), some("width", 700)}}})
      .example({{"x", {2, some("length", 40), 3}}}, {{"axis", 1}});
}

}  // namespace

void declare_rows(PackBuilder& pack) {
  declare_row_operator(pack, "softmax", model_floats(), softmax_in_onnx)
      .doc("exp(x) over its sum along an axis. A row that is all minus infinity gives zeros.")
      .cpu("vectors", [](Tactic& t) { rows_on_cpu(t, softmax_row); })
      .cuda("warp_per_row",
            [](Tactic& t) { launch_on_rows(t, t.kernel("softmax", t.input("x").dtype(), 32), 32); })
      .cuda("block_per_row", [](Tactic& t) {
        launch_on_rows(t, t.kernel("softmax", t.input("x").dtype(), 512), 512);
      });

  declare_row_operator(pack, "cumsum", {f32, f16, bf16, i32, i64},
                       [](OnnxForm& f) {
                         return f.node("CumSum", {f.tensor_as("x", f.output().dtype),
                                                  f.scalar(f.attr<int>("axis"), i64)});
                       })
      .doc("The running sum along an axis. Integers give i64.")
      .cpu("rows", [](Tactic& t) { rows_on_cpu(t, cumsum_row); })
      .cuda("warp_per_row", [](Tactic& t) {
        const DType dtype = t.input("x").dtype();
        launch_on_rows(t, t.kernel("cumsum", dtype, sum_type(dtype), is_float(dtype) ? f32 : i64),
                       32);
      });
}

}  // namespace opweld

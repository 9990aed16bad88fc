// The rotation that spreads a large channel over its neighbours, before they are quantised to int8.
#include "builtins/quantize/hadamard.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/gemm/gemm.hpp"
#include "builtins/row_math.hpp"
#include "codegen/cpu/loops.hpp"
#include "core/text.hpp"
#include "embedded/hadamard.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

void hadamard_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const int size = s.attr<int>("size");
  if (size < 1 || size > max_hadamard_size || !std::has_single_bit<unsigned>(size))
    fail("size must be a power of two up to {}, but is {}", max_hadamard_size, size);
  const auto to = s.attr<std::string>("to");
  if (!to.empty() && parse_dtype(to) != i8) fail("to must be empty or i8, but is {}", to);
  s.require(!to.empty() || s.attr<double>("output_scale") == 1,
            "output_scale is for a result of i8");
  s.require(x.dim(-1) % size == 0, "the last axis of x must be a multiple of size");
  s.output("y", to.empty() ? x.dtype() : i8, x.shape());
}

void hadamard_on_cuda(Tactic& t, bool is_aligned) {
  if (is_aligned) {
    t.guard(t.input("x").aligned(16) && t.output("y").aligned(16));
  } else {
    t.last_resort();
  }
  launch_rotation(t, t.input("x"), t.output("y"), is_aligned);
}

std::string hadamard_in_onnx(OnnxForm& f) {
  const TensorDesc x = f.input("x");
  const int size = f.attr<int>("size");
  const Tensor matrix = Tensor::empty(x.dtype(), {size, size});
  for (int i = 0; i < size * size; ++i) {
    const bool is_negative = std::popcount<unsigned>(i / size & i % size) % 2 == 1;
    matrix.view().set(i, (is_negative ? -1 : 1) / std::sqrt(size));
  }
  Shape runs = x.shape();
  runs.back() = runs.back() / size;
  runs.emplace_back(size);
  const std::string mixed =
      f.node("MatMul", {f.node("Reshape", {f.tensor("x"), f.numbers(runs)}), f.constant(matrix)});
  std::string y = f.node("Reshape", {mixed, f.numbers(x.shape())});
  if (f.output().dtype != i8) return y;
  return f.node("QuantizeLinear",
                {f.cast(y, f32), f.scalar(f.attr<double>("output_scale"), f32), f.scalar(0, i8)});
}

}  // namespace

void rotate_on_cpu(const Call& call, const View& x, const View& y) {
  const std::int64_t width = x.dim(-1);
  const int size = call.attr<int>("size");
  const float factor = rotation_factor(call);
  const RowMath math = row_math();
  for_each_row(call, {x.size() / width, width}, [&](const Extents& at) {
    thread_local std::array<std::vector<float>, 2> scratch;
    const std::int64_t start = at[0] * width;
    const Floats result(y, start, 1, width, width, scratch[0]);
    math.hadamard(result.data, read_floats(x, start, width, scratch[1]), width, size, factor);
    if (y.dtype != i8) return result.store();
    require_numbers(result.data, width);
    math.round_to_bytes(y.as<std::int8_t>() + start, result.data, width);
  });
}

void launch_rotation(Tactic& t, const Argument& x, const TensorDesc& y, bool is_aligned) {
  const int size = t.attr<int>("size");
  const int lanes = std::min(size, 8);
  const RowCount rows(t, volume(leading(t.input("x").shape(), 1)));
  t.kernel("hadamard", t.input("x").dtype(), y.dtype(), size, lanes, is_aligned)
      .source(with_device_parts(embedded::hadamard_cu))
      .grid(cdiv(rows.most * y.dim(-1), 256 * lanes))
      .block(256)
      .overlap_previous()
      .args(x, y, rows.most, rows.counted, y.dim(-1), rotation_factor(t), nan_fault(t, y.dtype()));
}

void declare_hadamard(PackBuilder& pack) {
  const Dim rows = some("rows", 40);
  with_onnx(hadamard_in_onnx, pack.op("hadamard"))
      .trait(Trait::rowwise)
      .doc(
          "Each run of size elements of the last axis, times Sylvester's Hadamard matrix over "
          "sqrt(size). With to=\"i8\", that is divided by output_scale, rounded and saturated.")
      .input("x", model_floats())
      .attr<int>("size")
      .attr<std::string>("to", "")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes(hadamard_shapes)
      .cpu([](const Call& call) { rotate_on_cpu(call, call.input("x"), call.output("y")); })
      .cuda("vectors", [](Tactic& t) { hadamard_on_cuda(t, true); })
      .cuda("elements", [](Tactic& t) { hadamard_on_cuda(t, false); })
      .example({{"x", {2, rows, 384}}}, {{"size", 128}, {"to", "i8"}, {"output_scale", 0.01}})
      .example({{"x", {rows, 48}}}, {{"size", 16}})
      .example({{"x", {rows, 6}}}, {{"size", 2}});
}

}  // namespace opweld

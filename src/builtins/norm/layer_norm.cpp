// Layer norm, and RMS norm, which is the same but for the mean.
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/floats.hpp"
#include "builtins/quantize/hadamard.hpp"
#include "builtins/row_math.hpp"
#include "codegen/tactics.hpp"
#include "core/integer.hpp"
#include "embedded/layer_norm.cu.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

// More elements than this in each lane would spill from registers.
constexpr std::int64_t max_warp_width = std::int64_t{32} * 48;

RowCount rows_of(const Tactic& t, const char* name = "x") {
  const Shape& shape = t.input(name).shape();
  return {t, volume({shape.begin(), shape.end() - 1})};
}

void norm_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Shape row{x.dim(-1)};
  for (const std::string name : {"weight", "bias", "residual"}) {
    const TensorDesc input = s.input(name);
    if (!input) continue;
    s.require(input.dtype() == x.dtype(), name + " must have the type of x");
    if (name != "residual") {
      s.require(input.shape() == row, name + " must be as long as the last axis of x");
      continue;
    }
    const int rank = std::clamp(input.rank(), 1, x.rank());
    s.require(input.shape() == Shape(x.shape().end() - rank, x.shape().end()),
              "residual must have the shape of x or of its last axes");
  }
}

void norm_formula(Indices& f, bool is_centred) {
  const Shape at = f.over(f.output_shape("y"), {f.input("x").rank() - 1});
  const auto element = [&](const char* name) {
    return f.load(name, Shape(at.end() - f.input(name).rank(), at.end()));
  };
  Scalar x = f.input("residual") ? element("x") + element("residual") : element("x");
  if (is_centred) x = x - row_mean(x);
  const Scalar y = x * rsqrt(row_mean(x * x) + f.attr<float>("epsilon")) * element("weight");
  f.store("y", at, f.input("bias") ? y + element("bias") : y);
}

void norm_on_cpu(const Call& call, const View& y, bool is_centred) {
  const View& x = call.input("x");
  const std::int64_t width = x.dim(-1);
  const auto epsilon = call.attr<float>("epsilon");
  const RowMath math = row_math();
  const View* residual = call.count("residual") > 0 ? &call.input("residual") : nullptr;
  call.parallel_for(x.size() / width, 1 + 8192 / width, [&](std::int64_t begin, std::int64_t end) {
    thread_local std::array<std::vector<float>, 5> scratch;
    const float* weight = read_floats(call.input("weight"), 0, width, scratch[0]);
    const float* bias =
        call.count("bias") > 0 ? read_floats(call.input("bias"), 0, width, scratch[1]) : nullptr;
    for (std::int64_t at = begin * width; at < end * width; at += width) {
      const Floats result(y, at, 1, width, width, scratch[2]);
      math.layer_norm(result.data, read_floats(x, at, width, scratch[3]),
                      residual != nullptr
                          ? read_floats(*residual, at % residual->size(), width, scratch[4])
                          : nullptr,
                      weight, bias, width, epsilon, is_centred);
      result.store();
    }
  });
}

void launch_norm(const Tactic& t, const Kernel& kernel, const Argument& y,
                 const std::vector<Argument>& more = {}) {
  const TensorDesc x = t.input("x");
  const TensorDesc residual = t.input("residual");
  const RowCount rows = rows_of(t);
  const Dim period = residual ? rows_of(t, "residual").exact : rows.exact;
  std::vector<Argument> arguments{x,
                                  t.input("weight"),
                                  t.input("bias"),
                                  residual,
                                  y,
                                  rows.most,
                                  rows.counted,
                                  identical(period, rows.exact) ? rows.most : period,
                                  x.dim(-1),
                                  t.attr("epsilon")};
  arguments.insert(arguments.end(), more.begin(), more.end());
  kernel.source(with_device_parts(embedded::layer_norm_cu)).arg_list(arguments);
}

void norm_in_warps(Tactic& t, bool is_centred, bool quantizes = false) {
  constexpr int rows_per_block = 4;
  const TensorDesc x = t.input("x");
  const Dim width = x.dim(-1);
  if (width.max() > max_warp_width || width.max() == 0) return t.guard(false);
  // Half-width vectors, where they keep every lane busy and full ones would not.
  std::int64_t lanes = 16 / size_of(x.dtype());
  if ((width % (32 * lanes) != 0).always() && (width % (16 * lanes) == 0).always()) lanes /= 2;
  t.guard(width % lanes == 0);
  for (const TensorDesc& tensor :
       {x, t.input("weight"), t.input("bias"), t.input("residual"), t.output("y")}) {
    t.guard(tensor.aligned(lanes * size_of(x.dtype())));
  }
  const TensorDesc last = t.output(quantizes ? "steps" : "y");
  t.guard(last.aligned(lanes * size_of(last.dtype())));
  const Argument null = t.on_device(0);
  const bool early =
      t.input("weight").is_constant() && (!t.input("bias") || t.input("bias").is_constant());
  launch_norm(t,
              t.kernel("layer_norm_in_warp", x.dtype(), is_centred, lanes,
                       ceil_divide(width.max(), 32 * lanes), early, last.dtype(),
                       quantizes ? t.attr<int>("size") : 0)
                  .grid(select(width > 0, cdiv(rows_of(t).most, rows_per_block), 0))
                  .block(32, rows_per_block)
                  .overlap_previous(),
              !quantizes || t.attr<bool>("keeps_y") ? t.output("y") : null,
              {last, quantizes ? rotation_factor(t) : 1, nan_fault(t, last.dtype())});
}

// On many rows it may win, since it holds less in registers. On few, `norm_in_warps` gains from
// loading its weights early, which timing it alone would not show.
void norm_as_formula(Tactic& t) {
  constexpr std::int64_t least_elements = 1 << 22;
  if (state_of(t).request.is_for_any_shape || t.typical(t.input("x").size()) < least_elements)
    return t.guard(false);
  launch_formula(t, own_formula(t), Access::vectors);
}

void in_blocks(Tactic& t, bool is_centred, const Argument& y) {
  t.last_resort();
  launch_norm(t,
              t.kernel("layer_norm_in_block", t.input("x").dtype(), is_centred)
                  .grid(rows_of(t).most)
                  .block(32, 8),
              y);
}

std::string norm_in_onnx(OnnxForm& f) {
  // The sum may be too large for a small float.
  const bool widens = f.input("residual") && f.output().dtype != f32;
  const auto read = [&](const char* name) {
    return widens ? f.cast(f.tensor(name), f32) : f.tensor(name);
  };
  std::vector inputs{read("x"), read("weight")};
  if (f.input("residual")) inputs[0] = f.node("Add", {inputs[0], read("residual")});
  if (f.input("bias")) inputs.push_back(read("bias"));
  const std::string y =
      f.node("LayerNormalization", inputs, {{"axis", -1}, {"epsilon", f.attr("epsilon")}});
  return widens ? f.cast(y, f.output().dtype) : y;
}

std::string rms_in_onnx(OnnxForm& f) {
  std::string x = f.cast(f.tensor("x"), f32);
  if (f.input("residual")) x = f.node("Add", {x, f.cast(f.tensor("residual"), f32)});
  const std::string squares = f.node("ReduceMean", {f.node("Mul", {x, x}), f.numbers({-1})});
  const std::string root =
      f.node("Sqrt", {f.node("Add", {squares, f.scalar(f.attr<float>("epsilon"), f32)})});
  const std::string y =
      f.node("Mul", {f.cast(f.node("Div", {x, root}), f.output().dtype), f.tensor("weight")});
  return f.input("bias") ? f.node("Add", {y, f.tensor("bias")}) : y;
}

void declare_norm(const Declaration& norm, bool is_centred) {
  const Dim rows = some("rows", 9);
  const Dim width = some("width", 600);
  norm.input("x", model_floats())
      .input("weight", model_floats())
      .optional_input("bias", model_floats())
      .optional_input("residual", model_floats())
      .attr<float>("epsilon", 1e-5F)
      .output_like("y", "x")
      .shapes(norm_shapes)
      .trait(Trait::rowwise)
      // A norm whose weights could make it overflow is left in f32.
      .trait(Trait::bounded)
      .cpu("vectors",
           [is_centred](Tactic& t) {
             t.callback([is_centred](const Call& call) {
               norm_on_cpu(call, call.output("y"), is_centred);
             });
           })
      .cuda("warp_per_row", [is_centred](Tactic& t) { norm_in_warps(t, is_centred); })
      .cuda("generated", norm_as_formula)
      .formula([is_centred](Indices& f) { norm_formula(f, is_centred); })
      .example({{"x", {rows, width}}, {"weight", {width}}})
      .example(
          {{"x", {2, rows, 384}}, {"weight", {384}}, {"bias", {384}}, {"residual", {rows, 384}}});
}

void quantized_norm_shapes(Signature& s) {
  norm_shapes(s);
  const TensorDesc x = s.input("x");
  s.require(x.dim(-1) % s.attr<int>("size") == 0, "the last axis of x must be a multiple of size");
  s.output("y", x.dtype(), s.attr<bool>("keeps_y") ? x.shape() : Shape{0});
  s.output("steps", parse_dtype(s.attr<std::string>("to")), x.shape());
}

void quantized_norm_on_cpu(const Call& call) {
  const Tensor scratch = Tensor::empty(call.input("x").dtype, call.input("x").shape);
  const View& y = call.attr<bool>("keeps_y") ? call.output("y") : scratch.view();
  norm_on_cpu(call, y, call.attr<bool>("centred"));
  rotate_on_cpu(call, y, call.output("steps"));
}

void quantized_norm_in_two_passes(Tactic& t) {
  const TensorDesc x = t.input("x");
  const Argument y =
      t.attr<bool>("keeps_y") ? t.output("y") : t.workspace(x.size() * size_of(x.dtype()));
  in_blocks(t, t.attr<bool>("centred"), y);
  launch_rotation(t, y, t.output("steps"), false);
}

// A norm that also quantises its result; stored engines know it as `rounded_norm`. It is a
// `layer_norm` if `centred`, and else an `rms_norm`. Its second output, `steps`, is y after a
// `hadamard` of `size`, quantised to the type `to` with the scale `output_scale`. y itself is empty
// unless `keeps_y`. It takes no f32, in which a warp might hold less than one run of the rotation.
void declare_quantized_norm(PackBuilder& pack) {
  const std::vector<DType> halves{f16, bf16};
  pack.op("rounded_norm")
      .trait(internal_trait)
      .trait(Trait::bounded)
      .input("x", halves)
      .input("weight", halves)
      .optional_input("bias", halves)
      .optional_input("residual", halves)
      .attr<float>("epsilon", 1e-5F)
      .attr<bool>("centred", true)
      .attr<bool>("keeps_y", true)
      .attr<int>("size", 1)
      .attr<std::string>("to")
      .attr<double>("output_scale", 1)
      .output("y")
      .output("steps")
      .shapes(quantized_norm_shapes)
      .cpu(quantized_norm_on_cpu)
      .cuda("warp_per_row", [](Tactic& t) { norm_in_warps(t, t.attr<bool>("centred"), true); })
      .cuda("two_passes", quantized_norm_in_two_passes)
      .example({{"x", {some("rows", 9), 384}}, {"weight", {384}}},
               {{"to", "f8e4m3"}, {"size", 128}})
      .example({{"x", {some("rows", 9), 64}}, {"weight", {64}}},
               {{"to", "f8e4m3"}, {"keeps_y", false}});
}

}  // namespace

void declare_layer_norm(PackBuilder& pack) {
  declare_quantized_norm(pack);
  declare_norm(with_onnx(norm_in_onnx, pack.op("layer_norm"))
                   .doc("Normalises the last axis of x + residual, then scales and shifts it."),
               true);
  declare_norm(
      with_onnx(rms_in_onnx, pack.op("rms_norm"))
          .doc("Divides the last axis of x + residual by its root mean square, then scales and "
               "shifts it."),
      false);
}

}  // namespace opweld

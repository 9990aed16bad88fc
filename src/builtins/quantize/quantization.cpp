// Going to and from 8 bits, and the GEMM of two tensors that have.
#include <algorithm>
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"
#include "codegen/cpu/loops.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"
#include "embedded/quantization.cu.hpp"

namespace opweld {
namespace {

DType type_among(const std::string& name, const std::vector<DType>& accepted) {
  const DType dtype = parse_dtype(name);
  if (std::ranges::count(accepted, dtype) == 0)
    fail("to must be {}, but is {}", join(accepted, " or "), name);
  return dtype;
}

std::vector<DType> eight_bits() { return {i8, f8e4m3}; }

std::vector<Scalar> quantize(const Elements& e) {
  const DType to = type_among(e.attr<std::string>("to"), eight_bits());
  const Scalar steps = cast(e["x"], f32) / e["scale"];
  // Adding this to an f32 rounds it to an integer, to the even one on a tie.
  constexpr double rounder = 12582912;
  return {cast(to == i8 ? clamp(refuse_nan(steps), -128, 127) + rounder - rounder : steps, to)};
}

std::vector<Scalar> dequantize(const Elements& e) {
  return {
      cast(cast(e["x"], f32) * e["scale"], type_among(e.attr<std::string>("to"), model_floats()))};
}

// ONNX takes one scale, or a vector along one axis, with zero points to match.
std::string linear_node(OnnxForm& f, const char* type, const std::string& x, DType eight_bit) {
  const TensorDesc scale = f.input("scale");
  const auto varies = [](const Dim& extent) { return !identical(extent, 1); };
  if (std::ranges::count_if(scale.shape(), varies) > 1 ||
      !identical(f.input("x").shape(), f.output().shape)) {
    fail("ONNX takes a scale that varies along at most one axis of x, not {}", scale.shape());
  }
  const auto axis = std::ranges::find_if(scale.shape(), varies) - scale.shape().end();
  const Shape shape = axis < 0 ? Shape{scale.size()} : Shape{};
  const std::string scales = identical(shape, scale.shape())
                                 ? f.tensor("scale")
                                 : f.node("Reshape", {f.tensor("scale"), f.numbers(shape)});
  if (axis == 0) return f.node(type, {x, scales, f.scalar(0, eight_bit)});
  return f.node(type, {x, scales, f.zeros(scale.size().value(), eight_bit)},
                {{"axis", f.input("x").rank() + axis}});
}

std::string quantize_in_onnx(OnnxForm& f) {
  return linear_node(f, "QuantizeLinear", f.tensor_as("x", f32), f.output().dtype);
}

std::string dequantize_in_onnx(OnnxForm& f) {
  const std::string y = linear_node(f, "DequantizeLinear", f.tensor("x"), f.input("x").dtype());
  return f.output().dtype == f32 ? y : f.cast(y, f.output().dtype);
}

double output_factor(const Arguments& arguments) {
  return 1 / arguments.attr<double>("output_scale");
}

void product_shapes(Signature& s) {
  const DType to = type_among(s.attr<std::string>("to"), {f32, f16, bf16, f8e4m3});
  s.require(to == f8e4m3 || output_factor(s) == 1, "output_scale is for a result of f8e4m3");
  s.output("y", to, linear_shape(s, to));
  const TensorDesc scale = s.input("scale");
  s.require(scale.rank() == 0 || scale.shape() == Shape{s.input("weight").dim(0)},
            "scale must be one number, or one for each row of weight");
}

// Each of these puts the tile's sums in `y`.
using Sums =
    std::function<void(const View& x, const View& weight, const Tile& tile, const Floats& y)>;

void sum_plainly(const View& x, const View& weight, const Tile& tile, const Floats& y) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const std::int64_t depth = x.dim(-1);
  multiply_plainly(
      {tile.rows, tile.columns, depth, true},
      Floats(x, tile.row * depth, tile.rows, depth, depth, scratch[0]).load(),
      Floats(weight, tile.column * depth, tile.columns, depth, depth, scratch[1]).load(), y);
}

Sums sums_in_vectors(const Tactic& t) {
  const auto multiplier = std::make_shared<IntegerMultiplier>(t.input("weight").is_constant());
  return [multiplier](const View& x, const View& weight, const Tile& tile, const Floats& y) {
    // The sums become floats where they lie, so that a tile takes half as much of the cache.
    multiplier->multiply({tile.rows, tile.columns, x.dim(-1)},
                         x.as<std::int8_t>() + tile.row * x.dim(-1), weight, tile.column,
                         reinterpret_cast<std::int32_t*>(y.data), y.stride);
    for (std::int64_t i = 0; i < tile.rows; ++i) {
      const void* row = y.data + i * y.stride;
      find_cast_loop(f32, i32)(y.data + i * y.stride, &row, tile.columns);
    }
  };
}

Epilogue quantized_epilogue(Tactic& t) {
  const double factor = output_factor(t);
  return Epilogue(t, -1, [factor, activation = activation_of(t)](const Scalar& x) {
    return factor == 1 ? activation(x) : activation(x) * factor;
  });
}

void scale_and_shift(const Call& call, const Tile& tile, const Floats& sums) {
  thread_local std::vector<float> scratch;
  const std::int64_t step = std::ssize(call.input("scale").shape);
  const float* scales = call.input("scale").as<float>() + step * tile.column;
  const float* bias = call.count("bias") > 0
                          ? read_floats(call.input("bias"), tile.column, tile.columns, scratch)
                          : nullptr;
  if (step == 0 && scales[0] == 1 && bias == nullptr) return;
  for (std::int64_t i = 0; i < tile.rows; ++i)
    row_math().scale_and_shift(sums.data + i * sums.stride, scales, step, bias, tile.columns);
}

void quantized_linear_on_cpu(Tactic& t, const Sums& sum) {
  t.callback([sum, epilogue = quantized_epilogue(t)](const Call& call) {
    const auto scaled_sum = [&](const Tile& tile, const Floats& sums) {
      sum(call.input("x"), call.input("weight"), tile, sums);
      scale_and_shift(call, tile, sums);
    };
    compute_linear(call, epilogue, std::cref(scaled_sum));
  });
}

void require_vectors(Tactic& t, int columns) {
  const TensorDesc weight = t.input("weight");
  t.guard(t.architecture() >= (weight.dtype() == i8 ? 80 : 89) && weight.dim(1) % 16 == 0 &&
          weight.dim(0) % columns == 0);
  for (const TensorDesc& tensor : {t.input("x"), weight, t.output("y")})
    t.guard(tensor.aligned(16));
}

void quantized_linear_on_tensor_cores(Tactic& t, int side) {
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  const TensorDesc bias = t.input("bias");
  const RowCount rows(t, volume(leading(x.shape(), 1)));
  require_vectors(t, 2);
  const Epilogue epilogue = quantized_epilogue(t);
  t.guard(x.dim(-1) <= max_integer_depth && !epilogue.is_paired());
  t.kernel("eight_bit_gemm", x.dtype() == i8 ? i32 : f32, bias ? bias.dtype() : f32, side)
      .source(with_device_parts(epilogue.source(t, 2).append(embedded::quantization_cu)))
      .grid(cdiv(rows.most, side) * cdiv(y.dim(-1), side))
      .block(256)
      .overlap_previous()
      .args(x, t.input("weight"), t.input("scale"), bias, epilogue.argument(), rows.most,
            rows.counted, y.dim(-1), x.dim(-1), t.input("scale").rank());
}

void quantized_linear_with_cublas(Tactic& t) {
  require_vectors(t, 16);
  t.guard(t.input("x").dtype() == f8e4m3 && t.input("scale").rank() == 0 &&
          size_of(t.output("y").dtype()) == 2);
  t.guard(t.input("bias").aligned(16) && t.input("scale").aligned(16));
  linear_with_cublas(t, quantized_epilogue(t), false, [](const Call& call) {
    GpuGemm gemm = describe_linear(call);
    gemm.scale = &call.input("scale");
    return gemm;
  });
}

void quantized_linear_in_tiles(Tactic& t) {
  TiledGemm gemm = tiled_linear(t);
  gemm.scale = t.input("scale");
  gemm.launch(t, quantized_epilogue(t));
}

std::string product_in_onnx(OnnxForm& f) {
  const auto widened = [&](const char* name) {
    return f.node("DequantizeLinear", {f.tensor(name), f.scalar(1, f32)});
  };
  const std::string sums = f.node(
      "MatMul", {widened("x"), f.node("Transpose", {widened("weight")}, {{"perm", {1, 0}}})});
  std::string y = f.node("Mul", {sums, f.tensor("scale")});
  if (f.input("bias")) y = f.node("Add", {y, f.cast(f.tensor("bias"), f32)});
  y = activated_in_onnx(f, y, f32);
  if (f.output().dtype != f8e4m3) return f.cast(y, f.output().dtype);
  return f.node("QuantizeLinear",
                {y, f.scalar(f.attr<double>("output_scale"), f32), f.scalar(0, f8e4m3)});
}

void declare_product(PackBuilder& pack) {
  const Declaration op = with_onnx(product_in_onnx, pack.op("quantized_linear"))
                             .trait(Trait::rowwise)
                             .trait(Trait::absorbs_epilogue);
  op.doc(
        "activation(x @ weight.T * scale + bias) / output_scale in the type `to`, for x and weight "
        "of 8 bits.")
      .input("x", eight_bits())
      .input("weight", eight_bits())
      .optional_input("bias", model_floats())
      .input("scale", {f32})
      .attr<std::string>("activation", "none")
      .attr<std::string>("to", "f32")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes(product_shapes)
      .cpu("reference",
           [](Tactic& t) {
             t.last_resort();
             quantized_linear_on_cpu(t, sum_plainly);
           })
      .cpu("vectors",
           [](Tactic& t) {
             t.guard(t.input("x").dtype() == i8 && t.input("x").dim(-1) <= max_integer_depth);
             quantized_linear_on_cpu(t, sums_in_vectors(t));
           })
      .cuda("cublaslt", quantized_linear_with_cublas)
      .cuda("tensor_cores_64", [](Tactic& t) { quantized_linear_on_tensor_cores(t, 64); })
      .cuda("tensor_cores_128", [](Tactic& t) { quantized_linear_on_tensor_cores(t, 128); })
      .cuda("tiles", quantized_linear_in_tiles);
  add_hopper_tactics(op, [](Tactic& t) {
    return HopperGemm{quantized_epilogue(t), {}, t.input("scale")};
  });

  const Dim rows = some("rows", 150);
  const auto bytes = [](const char* name, const Shape& shape) {
    return ExampleInput{name, shape, -128, 127};
  };
  op.example({bytes("x", {rows, 752}),
              bytes("weight", {48, 752}),
              {"bias", {48}},
              {"scale", {}, 2e-6, 4e-6}},
             {{"to", "f16"}, {"activation", "gelu"}})
      .example({bytes("x", {2, rows, 48}), bytes("weight", {22, 48}), {"scale", {22}, 0.5, 1}},
               {{"to", "bf16"}})
      .example({bytes("x", {some("many", 8600, 8500), 16}),
                bytes("weight", {192, 16}),
                {"scale", {192}, 1e-5, 2e-5}},
               {{"to", "f8e4m3"}, {"output_scale", 0.5}});
}

}  // namespace

void declare_quantization(PackBuilder& pack) {
  const Dim rows = some("rows", 40);
  const Shape matrix{rows, some("columns", 70)};
  const auto conversion = [&](const char* name, std::vector<DType> types, const char* to,
                              OnnxWriter write) {
    return with_onnx(write, pack.op(name))
        .input("x", std::move(types))
        .input("scale", {f32})
        .attr<std::string>("to", to)
        .output("y");
  };
  pointwise(conversion("quantize", model_floats(), "i8", quantize_in_onnx), quantize)
      .doc(
          "x / scale in the type `to`, i8 or f8e4m3: rounded to the nearest, and saturated. For "
          "i8, a NaN is an error.")
      .example({{"x", matrix}, {"scale", {rows, 1}, 0.01, 0.1}})
      .example({{"x", matrix}, {"scale", {}, 0.001, 0.01}}, {{"to", "f8e4m3"}});
  pointwise(conversion("dequantize", eight_bits(), "f32", dequantize_in_onnx), dequantize)
      .doc("x * scale in the type `to`.")
      .example({{"x", matrix, -128, 127}, {"scale", {rows, 1}, 0.01, 0.1}});
  declare_product(pack);
}

}  // namespace opweld

// GEMMs and convolutions of two tensors that have 8 bits.
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"
#include "builtins/quantize/quantization.hpp"
#include "codegen/cpu/loops.hpp"
#include "embedded/quantized_gemms.cu.hpp"

namespace opweld {
namespace {

double output_factor(const Arguments& arguments) {
  return 1 / arguments.attr<double>("output_scale");
}

void require_scale(Signature& s) {
  const TensorDesc scale = s.input("scale");
  s.require(scale.rank() == 0 || scale.shape() == Shape{s.input("weight").dim(0)},
            "scale must be one number, or one for each row of weight");
}

void quantized_linear_shapes(Signature& s) {
  const DType to = type_among(s.attr<std::string>("to"), {f32, f16, bf16, f8e4m3});
  s.require(to == f8e4m3 || output_factor(s) == 1, "output_scale is for a result of f8e4m3");
  s.output("y", to, linear_shape(s, to));
  require_scale(s);
}

void quantized_conv_shapes(Signature& s) {
  const DType to = type_among(s.attr<std::string>("to"), model_floats());
  const Convolution c(s);
  s.require(c.groups == 1 && !c.is_transposed, "it takes no groups, and is not transposed");
  s.output("y", to, convolution_shape(s, 2, to));
  require_scale(s);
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

void quantized_conv_on_cpu(Tactic& t, const Sums& sum) {
  arrange_channels_last(t);
  t.callback([sum, c = Convolution(t), epilogue = activated_epilogue(t, 1)](const Call& call) {
    const View& weight = call.input("weight");
    const auto scaled_sum = [&](const Tile& tile, const Floats& sums) {
      const Tensor patches =
          Tensor::empty(weight.dtype, {tile.rows, weight.size() / weight.dim(0)});
      copy_patches(call, c, tile, patches.view());
      sum(patches.view(), weight, {0, 0, tile.rows, tile.column, tile.columns}, sums);
      scale_and_shift(call, tile, sums);
    };
    const auto each = [&](const Tile& tile) {
      finish_tile(call, epilogue, tile, 1, std::cref(scaled_sum));
    };
    for_each_tile(call, 1, call.output("y").size() / weight.dim(0), weight.dim(0), std::cref(each),
                  tiles_of_rows);
  });
}

Dim depth_of(const Tactic& t) {
  const Shape& weight = t.input("weight").shape();
  return volume(Shape(weight.begin() + 1, weight.end()));
}

void require_vectors(Tactic& t, int columns) {
  const TensorDesc weight = t.input("weight");
  t.guard(t.architecture() >= (weight.dtype() == i8 ? 80 : 89) && weight.dim(1) % 16 == 0 &&
          weight.dim(0) % columns == 0);
  for (const TensorDesc& tensor : {t.input("x"), weight, t.output("y")})
    t.guard(tensor.aligned(16));
}

// `windows` is as in quantized_gemms.cu, and empty for a GEMM.
void multiply_on_tensor_cores(Tactic& t, int side, const Epilogue& epilogue, const Dim& all_rows,
                              const Shape& windows = {}) {
  const TensorDesc x = t.input("x");
  const TensorDesc bias = t.input("bias");
  const Dim columns = t.input("weight").dim(0);
  const RowCount rows(t, all_rows);
  require_vectors(t, 2);
  t.guard(depth_of(t) <= max_integer_depth && !epilogue.is_paired());
  t.guard(windows.empty() || (!rows.is_counted() && rows.most < std::int64_t{1} << 31U));
  t.kernel("eight_bit_gemm", x.dtype() == i8 ? i32 : f32, bias ? bias.dtype() : f32, side,
           !windows.empty())
      .source(with_device_parts(epilogue.source(t, 2).append(embedded::quantized_gemms_cu)))
      .grid(cdiv(rows.most, side) * cdiv(columns, side))
      .block(256)
      .overlap_previous()
      .args(x, t.input("weight"), t.input("scale"), bias, epilogue.argument(), rows.most,
            rows.counted, columns, depth_of(t), t.input("scale").rank(),
            windows.empty() ? Shape(12, 0) : windows);
}

void quantized_linear_on_tensor_cores(Tactic& t, int side) {
  multiply_on_tensor_cores(t, side, quantized_epilogue(t),
                           volume(leading(t.input("x").shape(), 1)));
}

void quantized_conv_on_tensor_cores(Tactic& t, int side) {
  arrange_channels_last(t);
  const Convolution c(t);
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  multiply_on_tensor_cores(
      t, side, activated_epilogue(t, 1), y.dim(0) * y.dim(2) * y.dim(3),
      {x.dim(1), t.input("weight").dim(3), x.dim(2), x.dim(3), y.dim(2), y.dim(3), c.stride[0],
       c.stride[1], c.padding[0], c.padding[1], c.dilation[0], c.dilation[1]});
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

std::string quantized_linear_in_onnx(OnnxForm& f) {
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

Declaration with_quantized_operands(const Declaration& op) {
  return op.input("x", eight_bits())
      .input("weight", eight_bits())
      .optional_input("bias", model_floats())
      .input("scale", {f32})
      .attr<std::string>("activation", "none")
      .attr<std::string>("to", "f32");
}

void declare_quantized_linear(PackBuilder& pack) {
  const Declaration op = with_onnx(quantized_linear_in_onnx, pack.op("quantized_linear"))
                             .trait(Trait::rowwise)
                             .trait(Trait::absorbs_epilogue);
  with_quantized_operands(op)
      .doc(
          "activation(x @ weight.T * scale + bias) / output_scale in the type `to`, for x and "
          "weight "
          "of 8 bits.")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes(quantized_linear_shapes)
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

// What an engine makes of a `conv2d` whose x and weight are dequantised.
void declare_quantized_conv(PackBuilder& pack) {
  const Declaration op = with_geometry(pack.op("quantized_conv2d"));
  with_quantized_operands(op)
      .trait(internal_trait)
      .trait(Trait::channels_last)
      .trait(Trait::absorbs_epilogue)
      .output("y")
      .shapes(quantized_conv_shapes)
      .cpu("reference",
           [](Tactic& t) {
             t.last_resort();
             quantized_conv_on_cpu(t, sum_plainly);
           })
      .cpu("vectors",
           [](Tactic& t) {
             t.guard(t.input("x").dtype() == i8 && depth_of(t) <= max_integer_depth);
             quantized_conv_on_cpu(t, sums_in_vectors(t));
           })
      .cuda("tensor_cores_64", [](Tactic& t) { quantized_conv_on_tensor_cores(t, 64); })
      .cuda("tensor_cores_128", [](Tactic& t) { quantized_conv_on_tensor_cores(t, 128); })
      .cuda("elements", convolve_by_elements);
  add_hopper_tactics(op, [](Tactic& t) {
    arrange_channels_last(t);
    t.guard(depth_of(t) <= max_integer_depth);
    return HopperGemm{activated_epilogue(t, 1), {}, t.input("scale"), Convolution(t)};
  });
  op.example({{"x", {some("batch", 2), 48, some("height", 12, 5), 9}, -128, 127},
              {"weight", {40, 48, 3, 2}, -128, 127},
              {"bias", {40}},
              {"scale", {40}, 2e-6, 4e-6}},
             {{"to", "f16"}, {"stride", {2, 1}}, {"dilation", {1, 2}}, {"padding", {1, 2}}})
      .example({{"x", {1, 16, some("many", 137, 135), 63}, -128, 127},
                {"weight", {192, 16, 1, 1}, -128, 127},
                {"scale", {}, 1e-5, 2e-5}},
               {{"to", "f16"}, {"activation", "relu"}});
}

}  // namespace

void declare_quantized_gemms(PackBuilder& pack) {
  declare_quantized_linear(pack);
  declare_quantized_conv(pack);
}

}  // namespace opweld

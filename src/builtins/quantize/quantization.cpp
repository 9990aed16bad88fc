#include "builtins/quantize/quantization.hpp"

#include <algorithm>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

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

}  // namespace

DType type_among(const std::string& name, const std::vector<DType>& accepted) {
  const DType dtype = parse_dtype(name);
  if (std::ranges::count(accepted, dtype) == 0)
    fail("to must be {}, but is {}", join(accepted, " or "), name);
  return dtype;
}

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
}

}  // namespace opweld

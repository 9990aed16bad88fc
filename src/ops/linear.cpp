#include <array>

#include "ops/builtins.hpp"
#include "ops/product.hpp"

namespace opweld {
namespace {

// Fills a tile of y with the bias, adds the product, and activates it while it is still in the
// cache.
void compute(const Call& call, const Tile& tile, Multiply multiply, const Activator& activate) {
  thread_local std::array<std::vector<float>, 4> scratch;
  const View& weight = call.input("weight");
  const std::int64_t depth = weight.dim(1);
  const Floats x(call.input("x"), tile.row * depth, tile.rows, depth, depth, scratch[0]);
  const Floats w(weight, tile.column * depth, tile.columns, depth, depth, scratch[1]);
  const Floats y(call.output("y"), tile.row * weight.dim(0) + tile.column, tile.rows, tile.columns,
                 weight.dim(0), scratch[2]);
  const float* bias = call.count("bias") > 0
                          ? read_floats(call.input("bias"), tile.column, tile.columns, scratch[3])
                          : nullptr;
  for (std::int64_t i = 0; i < tile.rows && bias != nullptr; ++i)
    std::copy_n(bias, tile.columns, y.data + i * y.stride);
  multiply({tile.rows, tile.columns, depth, true, 1, bias != nullptr ? 1.0F : 0.0F}, x.load(),
           w.load(), y);
  for (std::int64_t i = 0; i < tile.rows; ++i) activate(y.data + i * y.stride, tile.columns);
  y.store();
}

void on_cpu(Tactic& t, Multiply multiply) {
  t.callback([multiply, activate = Activator(t)](const Call& call) {
    const View& y = call.output("y");
    const auto each = [&](const Tile& tile) { compute(call, tile, multiply, activate); };
    for_each_tile(call, 1, y.size() / y.dim(-1), y.dim(-1), std::cref(each));
  });
}

std::string in_onnx(OnnxForm& f) {
  const std::string y =
      f.node("MatMul", {f.tensor("x"), f.node("Transpose", {f.tensor("weight")})});
  return activated_in_onnx(f, f.input("bias") ? f.node("Add", {y, f.tensor("bias")}) : y);
}

}  // namespace

void declare_linear(PackBuilder& pack) {
  const Dim rows = some("rows", 70);
  const Dim in = some("in", 40, 1);
  const Dim out = some("out", 60);
  const Declaration linear =
      with_onnx(in_onnx, pack.op("linear"))
          .doc(
              "activation(x @ weight.T + bias). With tf32, an f32 product "
              "on a GPU may round its operands to 10 bits.")
          .input("x", model_floats())
          .input("weight", model_floats())
          .optional_input("bias", model_floats())
          .attr<std::string>("activation", "none")
          .attr<bool>("tf32", false)
          .output("y")
          .shapes([](Signature& s) { linear_shapes(s, s.input("x").dtype()); })
          .cpu("reference",
               [](Tactic& t) {
                 t.last_resort();
                 on_cpu(t, multiply_plainly);
               })
          .cpu("onednn",
               [](Tactic& t) {
                 t.guard(use_onednn());
                 on_cpu(t, multiply);
               })
          .cuda("cublaslt",
                [](Tactic& t) {
                  multiply_with_cublas(t, activation_index(t), t.attr<bool>("tf32"),
                                       describe_linear);
                })
          .cuda("tiles", [](Tactic& t) { tiled_linear(t).launch(t); })
          .example({{"x", {rows, in}}, {"weight", {out, in}}});
  for (const Activation& activation : activations()) {
    linear.example({{"x", {2, rows, 64}}, {"weight", {96, 64}, -0.3, 0.3}, {"bias", {96}}},
                   {{"activation", std::string(activation.name)}});
  }
}

}  // namespace opweld

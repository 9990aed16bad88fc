#include <array>

#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"

namespace opweld {
namespace {

void linear_shapes(Signature& s) { s.output("y", s.input("x").dtype(), shape_with_residual(s)); }

void sum_linear_tile(const Call& call, const Tile& tile, Multiply multiply, const Floats& sums) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const View& weight = call.input("weight");
  const std::int64_t depth = weight.dim(1);
  const Floats x(call.input("x"), tile.row * depth, tile.rows, depth, depth, scratch[0]);
  const Floats w(weight, tile.column * depth, tile.columns, depth, depth, scratch[1]);
  start_tile(call, tile, weight.dim(0), sums);
  multiply({tile.rows, tile.columns, depth, true, true}, x.load(), w.load(), sums);
}

void linear_on_cpu(Tactic& t, Multiply multiply) {
  t.callback([multiply, epilogue = activated_epilogue(t)](const Call& call) {
    const auto sum = [&](const Tile& tile, const Floats& sums) {
      sum_linear_tile(call, tile, multiply, sums);
    };
    compute_linear(call, epilogue, std::cref(sum));
  });
}

void linear_by_cublas(Tactic& t) {
  linear_with_cublas(t, activated_epilogue(t), t.attr<bool>("tf32"), [](const Call& call) {
    GpuGemm gemm = describe_linear(call);
    if (call.count("residual") > 0) gemm.residual = &call.input("residual");
    return gemm;
  });
}

void linear_in_tiles(Tactic& t) {
  TiledGemm gemm = tiled_linear(t);
  gemm.residual = t.input("residual");
  gemm.launch(t, activated_epilogue(t));
}

std::string linear_in_onnx(OnnxForm& f) {
  std::string y = f.node(
      "MatMul", {f.tensor("x"), f.node("Transpose", {f.tensor("weight")}, {{"perm", {1, 0}}})});
  for (const char* addend : {"bias", "residual"}) {
    if (f.input(addend)) y = f.node("Add", {y, f.tensor(addend)});
  }
  return activated_in_onnx(f, y, f.output().dtype);
}

}  // namespace

void declare_linear(PackBuilder& pack) {
  const Declaration linear = with_onnx(linear_in_onnx, pack.op("linear"))
                                 .trait(Trait::rowwise)
                                 .trait(Trait::absorbs_epilogue);
  linear
      .doc(
          "activation(x @ weight.T + bias + residual). With tf32, an f32 product on a GPU may "
          "round its operands to 10 bits.")
      .input("x", model_floats())
      .input("weight", model_floats())
      .optional_input("bias", model_floats())
      .optional_input("residual", model_floats())
      .attr<std::string>("activation", "none")
      .attr<bool>("tf32", false)
      .output("y")
      .shapes(linear_shapes)
      .cpu("reference",
           [](Tactic& t) {
             t.last_resort();
             linear_on_cpu(t, multiply_plainly);
           })
      .cpu("vectors", [](Tactic& t) { linear_on_cpu(t, multiply); })
      .cuda("cublaslt", linear_by_cublas)
      .cuda("tiles", linear_in_tiles);
  add_hopper_tactics(linear, [](Tactic& t) {
    return HopperGemm{activated_epilogue(t), t.input("residual")};
  });

  const Dim rows = some("rows", 70);
  const Dim in = some("in", 40, 1);
  const Dim many = some("many", 8600, 8500);
  linear.example({{"x", {rows, in}}, {"weight", {some("out", 60), in}}})
      .example({{"x", {rows, 376}},
                {"weight", {48, 376}, -0.1, 0.1},
                {"bias", {48}},
                {"residual", {rows, 48}}})
      .example({{"x", {many, 8}}, {"weight", {192, 8}}, {"residual", {many, 192}}});
  for (const char* activation : {"relu", "gelu", "gelu_tanh"}) {
    linear.example({{"x", {2, rows, 64}}, {"weight", {96, 64}, -0.3, 0.3}, {"bias", {96}}},
                   {{"activation", activation}});
  }
}

}  // namespace opweld

#include <array>
#include <numeric>

#include "core/integer.hpp"
#include "embedded/linear.cu.hpp"
#include "op/onnx_form.hpp"
#include "ops/activations.hpp"
#include "ops/builtins.hpp"
#include "ops/cublas.hpp"
#include "ops/onednn.hpp"
#include "pointwise/interpreter.hpp"
#include "pointwise/onnx.hpp"
#include "pointwise/scalar_node.hpp"

namespace opweld {
namespace {

void shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const TensorDesc weight = s.input("weight");
  activation_index(s.attr<std::string>("activation"));
  s.require(weight.rank() == 2 && x.rank() > 0, "weight must be [out, in], and x [..., in]");
  s.require(weight.dim(1) == x.dim(-1) && x.dim(-1) > 0, "weight does not fit x");
  s.require(weight.dtype() == x.dtype(), "weight must have the type of x");
  if (const TensorDesc bias = s.input("bias")) {
    s.require(bias.shape() == Shape{weight.dim(0)} && bias.dtype() == x.dtype(),
              "bias does not fit weight");
  }
  Shape shape = x.shape();
  shape.back() = weight.dim(0);
  s.output("y", x.dtype(), shape);
}

// Each thread takes tiles of y: fills one with the bias, adds the product, and activates it while
// it is still in the cache.
class CpuLinear final : public Callback {
 public:
  using Multiply = void (*)(const Product&, const Floats&, const Floats&, const Floats&);

  CpuLinear(Multiply multiply, int activation) : multiply_(multiply) {
    if (activation < 0) return;
    activate_.emplace(
        to_formula({activations()[activation].formula(ScalarNode::input(0, f32, true))}));
  }

  void run(const Call& call) override {
    const std::int64_t columns = call.output("y").dim(-1);
    const std::int64_t rows = call.output("y").size() / columns;
    const std::int64_t threads = thread_count();
    // oneDNN packs both operands for every tile, so tiles are few and near to square.
    const std::int64_t row_tiles = rows < 2 * columns && rows <= max_tile_rows
                                       ? 1
                                       : round_up(ceil_divide(rows, max_tile_rows), threads);
    const std::int64_t tile_rows = ceil_divide(rows, row_tiles);
    const std::int64_t tile_columns =
        round_up(ceil_divide(columns, ceil_divide(threads, row_tiles)), 48);
    const std::int64_t column_tiles = ceil_divide(columns, tile_columns);
    call.parallel_for(ceil_divide(rows, tile_rows) * column_tiles, 1,
                      [&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t tile = begin; tile < end; ++tile) {
                          const std::int64_t row = tile / column_tiles * tile_rows;
                          const std::int64_t column = tile % column_tiles * tile_columns;
                          compute(call, row, std::min(tile_rows, rows - row), column,
                                  std::min(tile_columns, columns - column));
                        }
                      });
  }

 private:
  static constexpr std::int64_t max_tile_rows = 512;

  void compute(const Call& call, std::int64_t row, std::int64_t rows, std::int64_t column,
               std::int64_t columns) const {
    thread_local std::array<std::vector<float>, 4> scratch;
    const View& weight = call.input("weight");
    const std::int64_t depth = weight.dim(1);
    const Floats x(call.input("x"), row * depth, rows, depth, depth, scratch[0]);
    const Floats w(weight, column * depth, columns, depth, depth, scratch[1]);
    const Floats y(call.output("y"), row * weight.dim(0) + column, rows, columns, weight.dim(0),
                   scratch[2]);
    const float* bias = call.count("bias") > 0
                            ? read_floats(call.input("bias"), column, columns, scratch[3])
                            : nullptr;
    for (std::int64_t i = 0; i < rows && bias != nullptr; ++i) {
      std::copy_n(bias, columns, y.data + i * y.stride);
    }
    multiply_({rows, columns, depth, true, 1, bias != nullptr ? 1.0F : 0.0F}, x.load(), w.load(),
              y);
    for (std::int64_t i = 0; i < rows && activate_; ++i) {
      const std::array<Run, 1> line{{{y.data + i * y.stride, f32}}};
      activate_->run(line, line, columns);
    }
    y.store();
  }

  Multiply multiply_;
  std::optional<Interpreter> activate_;
};

void multiply_plainly(const Product& product, const Floats& x, const Floats& weight,
                      const Floats& y) {
  for (std::int64_t row = 0; row < product.rows; ++row) {
    const float* left = x.data + row * x.stride;
    for (std::int64_t column = 0; column < product.columns; ++column) {
      float& result = y.data[row * y.stride + column];
      const double start = product.beta != 0 ? result : 0;
      result = static_cast<float>(std::transform_reduce(
          left, left + product.depth, weight.data + column * weight.stride, start));
    }
  }
}

void on_cpu(Tactic& t, CpuLinear::Multiply multiply) {
  const int activation = activation_index(t.attr<std::string>("activation"));
  t.stateful_callback([=] { return std::make_unique<CpuLinear>(multiply, activation); });
}

void with_cublas(Tactic& t) {
  // cuBLASLt's GELU is the tanh approximation. Its error, under 5e-4, is that of a 16-bit result.
  t.guard(t.attr<std::string>("activation") != "gelu" || t.input("x").dtype() != f32);
  const std::int64_t bytes = t.architecture() >= 90 ? 32 << 20 : 4 << 20;
  t.workspace(bytes);
  t.stateful_callback([bytes] { return make_cublas_linear(bytes); });
  t.capturable();
}

void in_tiles(Tactic& t) {
  const TensorDesc x = t.input("x");
  const TensorDesc weight = t.input("weight");
  const Dim rows = volume({x.shape().begin(), x.shape().end() - 1});
  t.last_resort();
  t.kernel("linear_in_tiles", x.dtype(), activation_index(t.attr<std::string>("activation")))
      .source(embedded::linear_cu)
      .grid(cdiv(rows, 16) * cdiv(weight.dim(0), 16))
      .block(16, 16)
      .args(x, weight, t.input("bias"), t.output("y"), rows, weight.dim(0), weight.dim(1));
}

std::string in_onnx(OnnxForm& f) {
  std::string y = f.node("MatMul", {f.tensor("x"), f.node("Transpose", {f.tensor("weight")})});
  if (f.input("bias")) y = f.node("Add", {y, f.tensor("bias")});
  const int activation = activation_index(f.attr<std::string>("activation"));
  if (activation < 0) return y;
  const DType dtype = f.output().dtype;
  const Scalar result = activations()[activation].formula(ScalarNode::input(0, dtype, true));
  return formula_in_onnx(f, to_formula({result}), {{y, dtype}}, {dtype})[0];
}

}  // namespace

void declare_linear(PackBuilder& pack) {
  const Dim rows = some("rows", 70);
  const Dim in = some("in", 40, 1);
  const Dim out = some("out", 60);
  const Declaration linear = with_onnx(in_onnx, pack.op("linear"))
                                 .doc(
                                     "activation(x @ weight.T + bias). With tf32, an f32 product "
                                     "on a GPU may round its operands to 10 bits.")
                                 .input("x", model_floats())
                                 .input("weight", model_floats())
                                 .optional_input("bias", model_floats())
                                 .attr<std::string>("activation", "none")
                                 .attr<bool>("tf32", false)
                                 .output("y")
                                 .shapes(shapes)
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
                                 .cuda("cublaslt", with_cublas)
                                 .cuda("tiles", in_tiles)
                                 .example({{"x", {rows, in}}, {"weight", {out, in}}});
  for (const Activation& activation : activations()) {
    linear.example({{"x", {2, rows, 64}}, {"weight", {96, 64}, -0.3, 0.3}, {"bias", {96}}},
                   {{"activation", std::string(activation.name)}});
  }
}

}  // namespace opweld

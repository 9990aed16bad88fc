#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/gemm/gemm.hpp"
#include "codegen/indices.hpp"
#include "core/layout.hpp"

namespace opweld {
namespace {

void matmul_shapes(Signature& s) {
  const TensorDesc a = s.input("a");
  const TensorDesc b = s.input("b");
  s.require(a.rank() >= 2 && b.rank() >= 2 && a.dtype() == b.dtype(),
            "a and b must be matrices of one type, or batches of them");
  s.require(a.dim(-1) == b.dim(-2), "b does not fit a");
  s.require(a.dim(-1) > 0, "the last axis of a must not be empty");
  Shape shape = broadcast_shape(
      {leading(a.shape(), 2), leading(b.shape(), 2)},
      [&](const Condition& holds) { s.require(holds, "the batches of a and b do not broadcast"); });
  shape.insert(shape.end(), {a.dim(-2), b.dim(-1)});
  s.output("y", a.dtype(), shape);
}

// Makes an input gapless, and leaves it transposed if it is. Returns whether it is.
bool arrange_matrix(Tactic& t, const char* name) {
  const TensorDesc matrix = t.accept(name, Strides::any);
  const bool is_transposed = identical(matrix.stride(-2), 1) && !identical(matrix.stride(-1), 1);
  t.arrange(name, with_innermost(matrix.rank(), matrix.rank() - (is_transposed ? 2 : 1)));
  return is_transposed;
}

// Of the matrix of an input that one of y's is made from.
std::int64_t offset_in(const View& input, const View& y, std::int64_t matrix) {
  std::int64_t offset = 0;
  for (int axis = -3; axis >= -std::ssize(input.shape); matrix /= y.dim(axis--)) {
    if (input.dim(axis) > 1) offset += matrix % y.dim(axis) * input.strides.end()[axis];
  }
  return offset;
}

// The tile's rows count through the whole batch.
void sum_matmul_tile(const Call& call, const Tile& tile, Multiply multiply, bool is_transposed,
                     const Floats& sums) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const View& a = call.input("a");
  const View& b = call.input("b");
  const View& y = call.output("y");
  const std::int64_t depth = a.dim(-1);
  const std::int64_t width = b.dim(-1);
  const Floats left(a, offset_in(a, y, tile.matrix) + tile.row % y.dim(-2) * depth, tile.rows,
                    depth, depth, scratch[0]);
  const std::int64_t start = offset_in(b, y, tile.matrix);
  const Floats right =
      is_transposed ? Floats(b, start + tile.column * depth, tile.columns, depth, depth, scratch[1])
                    : Floats(b, start + tile.column, depth, tile.columns, width, scratch[1]);
  multiply({tile.rows, tile.columns, depth, is_transposed}, left.load(), right.load(), sums);
}

void matmul_on_cpu(Tactic& t, Multiply multiply) {
  t.callback([multiply, is_transposed = arrange_matrix(t, "b"),
              epilogue = Epilogue(t)](const Call& call) {
    const View& y = call.output("y");
    const auto sum = [&](const Tile& tile, const Floats& sums) {
      sum_matmul_tile(call, tile, multiply, is_transposed, sums);
    };
    const auto each = [&](Tile tile) {
      tile.row += tile.matrix * y.dim(-2);
      finish_tile(call, epilogue, tile, -1, std::cref(sum));
    };
    for_each_tile(call, y.size() / y.dim(-1) / y.dim(-2), y.dim(-2), y.dim(-1), std::cref(each));
  });
}

void matmul_with_cublas(Tactic& t) {
  const Dim batch = volume(leading(t.output("y").shape(), 2));
  std::array<bool, 2> is_transposed{};
  std::array<bool, 2> is_shared{};
  for (const int i : {0, 1}) {
    const char* name = i == 0 ? "a" : "b";
    const Dim own = volume(leading(t.input(name).shape(), 2));
    is_transposed[i] = arrange_matrix(t, name);
    is_shared[i] = identical(own, 1);
    t.guard(is_shared[i] || own == batch);
  }
  multiply_with_cublas(t, Epilogue(t), t.attr<bool>("tf32"), [=](const Call& call) {
    const View& y = call.output("y");
    return GpuGemm{{call.input("a"), is_transposed[0], is_shared[0]},
                   {call.input("b"), is_transposed[1], is_shared[1]},
                   y,
                   y.dim(-2),
                   y.dim(-1),
                   call.input("a").dim(-1),
                   y.size() / y.dim(-1) / y.dim(-2)};
  });
}

void matmul_in_tiles(Tactic& t) {
  const TensorDesc y = t.output("y");
  const auto matrices = [&](const char* name) {
    arrange_matrix(t, name);
    const TensorDesc input = t.input(name);
    return Matrices{input,
                    repeating_strides(leading(input.shape(), 2), leading(input.strides(), 2),
                                      leading(y.shape(), 2)),
                    input.stride(-2), input.stride(-1)};
  };
  TiledGemm{t.input("a").dtype(),  matrices("a"), matrices("b"),
            leading(y.shape(), 2), y.dim(-2),     t.input("a").dim(-1)}
      .launch(t, Epilogue(t));
}

}  // namespace

void declare_matmul(PackBuilder& pack) {
  const Dim batch = some("batch", 3);
  const Dim rows = some("rows", 50);
  const Dim depth = some("depth", 40, 1);
  const Dim columns = some("columns", 60);
  with_onnx(
      [](OnnxForm& f) {
        return f.node("MatMul", {f.tensor("a"), f.tensor("b")});
      },
      pack.op("matmul"))
      .trait(Trait::absorbs_epilogue)
      .doc("a @ b, whose leading axes broadcast.")
      .input("a", model_floats())
      .input("b", model_floats())
      .attr<bool>("tf32", false)
      .output("y")
      .shapes(matmul_shapes)
      .cpu("reference",
           [](Tactic& t) {
             t.last_resort();
             matmul_on_cpu(t, multiply_plainly);
           })
      .cpu("vectors", [](Tactic& t) { matmul_on_cpu(t, multiply); })
      .cuda("cublaslt", matmul_with_cublas)
      .cuda("tiles", matmul_in_tiles)
      .example({{"a", {batch, 2, rows, depth}}, {"b", {batch, 2, depth, columns}}})
      .example({{"a", {rows, depth}}, {"b", {batch, depth, columns}}})
      .example({{"a", {batch, 1, rows, depth}}, {"b", {2, depth, columns}}});
}

}  // namespace opweld

#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

Expr einsum(Exprs operands, const std::string& equation) {
  const DType dtype = operands[0].dtype();
  for (Expr& operand : operands) {
    if (!is_float(dtype) && dtype != i32) operand = operand.cast(i64);
  }
  return operands[0].writer().call("einsum", operands, {{"equation", equation}}).cast(dtype);
}

Expr matrix_multiply(const Expr& a, const Expr& b) {
  // An outer product is a formula, which keeps the digits of positions and angles.
  if (identical(a.dim(-1), 1)) return a * b;
  if (is_model_float(a.dtype()) && !identical(a.dim(-1), 0))
    return a.writer().call("matmul", {a, b});
  return einsum({a, b}, "...ij,...jk->...ik");
}

Results grouped_matmul(const Op& op) {
  const Expr weights = op.flag("transB") ? op[1].move_axis(2, 1) : op[1];
  const auto chosen = [&](const Expr& table) {
    return op.writer.call("gather", {table, op[2]}).widened();
  };
  const Expr sums = (chosen(weights) * op[0].reshape({op[0].dim(0), 1, op[0].dim(1), 1})).sum({2});
  return (op.optional(3) ? sums + chosen(op[3]) : sums).cast(op[0].dtype());
}

// Gaussian elimination with the largest element of each column as its pivot.
Results determinant(const Op& op) {
  constexpr std::int64_t max_side = 64;
  Expr rest = op[0].widened();
  const Dim side = op.equal_extent(rest.dim(-1), rest.dim(-2));
  if (!side.is_constant() || side.value() > max_side)
    fail("the matrices of {} must have a constant size, up to {}", op[0], max_side);
  Shape batch = rest.shape();
  batch.resize(batch.size() - 2);
  Expr result = op.writer.number(1, rest.dtype()).broadcast(batch);
  for (std::int64_t left = side.value(); left > 0; --left) {
    const Expr place =
        rest.slice(-1, 0, 1).call("abs").call("argmax", {{"axis", -2}, {"keep_axes", true}});
    const Expr first = rest.slice(-2, 0, 1);
    const Expr row =
        op.writer.call("take_along_axis", {rest, place.broadcast(first.shape())}, {{"axis", -2}});
    const Expr pivot = row.slice(-1, 0, 1);
    result = result * (place == 0).choose(pivot, -pivot).reshape(batch);
    const Expr others =
        (op.writer.arange(left).unsqueeze(1) == place).choose(first, rest).slice(-2, 1, left);
    rest =
        (others - others.slice(-1, 0, 1) / (pivot == 0).choose(1, pivot) * row).slice(-1, 1, left);
  }
  return result.cast(op[0].dtype());
}

}  // namespace

Expr matmul(const Op& op, Expr a, Expr b) {
  if (a.dtype() != b.dtype()) fail("its operands must have one type, but are {} and {}", a, b);
  const bool is_row = a.rank() == 1;
  const bool is_column = b.rank() == 1;
  if (is_row) a = a.unsqueeze(0);
  if (is_column) b = b.unsqueeze(1);
  const Dim depth = op.equal_extent(a.dim(-1), b.dim(-2));
  const Exprs both = op.writer.aligned({op.fitted(a, -1, depth), op.fitted(b, -2, depth)}, 2);
  Expr y = matrix_multiply(both[0], both[1]);
  if (is_row) y = y.at(-2, 0);
  return is_column ? y.at(-1, 0) : y;
}

Expr gemm(const Op& op) {
  const Expr a = op.flag("transA") && op[0].rank() > 1 ? op[0].move_axis(-1, -2) : op[0];
  const auto times = [](const Expr& x, double factor) {
    if (factor == 1) return x;
    return is_float(x.dtype()) ? x * factor : (x.cast(f64) * factor).cast(x.dtype());
  };
  const Expr y = times(matmul(op, a, op.flag("transB") ? op[1].move_axis(-1, -2) : op[1]),
                       op.real("alpha", 1));
  return op.optional(2) && op.real("beta", 1) != 0 ? y + times(op[2], op.real("beta", 1)) : y;
}

void add_matrices(Translations& table) {
  table.add("MatMul", [](const Op& op) { return matmul(op, op[0], op[1]); });
  table.add("Gemm", gemm);
  table.add("GroupedMatMul", grouped_matmul);
  table.add("Einsum", [](const Op& op) {
    return einsum(op.tensors(), join(op.attribute("equation").texts));
  });
  table.add("Det", determinant, "The matrices must have a constant size, up to 64×64");
}

}  // namespace opweld::importing

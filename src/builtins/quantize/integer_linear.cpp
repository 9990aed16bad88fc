#include "builtins/builtins.hpp"
#include "builtins/gemm/gemm.hpp"
#include "embedded/integer_linear.cu.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

void integer_linear_shapes(Signature& s) {
  const TensorDesc weight = s.input("weight");
  Shape shape = s.input("x").shape();
  s.require(weight.rank() == 2 && !shape.empty(), "weight must be [out, in], and x [..., in]");
  s.require(weight.dim(1) == shape.back(), "weight does not fit x");
  shape.back() = weight.dim(0);
  s.output("y", i32, shape);
}

void integer_linear_formula(Indices& f) {
  Shape extents = f.output_shape("y");
  const auto rank = static_cast<int>(extents.size());
  extents.push_back(f.input("x").dim(-1));
  Shape at = f.over(extents, {rank});
  Shape in_x = at;
  in_x.erase(in_x.end() - 2);
  const Scalar product = cast(f.load("x", in_x), i32) * f.load("weight", {at[rank - 1], at[rank]});
  at.pop_back();
  f.store("y", at, row_sum(product));
}

void integer_linear_in_vectors(Tactic& t) {
  t.guard(t.input("x").dim(-1) > 0);
  t.callback([multiplier = std::make_shared<IntegerMultiplier>(t.input("weight").is_constant())](
                 const Call& call) {
    const View& y = call.output("y");
    const std::int64_t depth = call.input("x").dim(-1);
    const auto each = [&](const Tile& tile) {
      multiplier->multiply({tile.rows, tile.columns, depth},
                           call.input("x").as<std::int8_t>() + tile.row * depth,
                           call.input("weight"), tile.column,
                           y.as<std::int32_t>() + tile.row * y.dim(-1) + tile.column, y.dim(-1));
    };
    for_each_tile(call, 1, y.size() / y.dim(-1), y.dim(-1), std::cref(each), tiles_of_rows);
  });
}

void integer_linear_on_tensor_cores(Tactic& t) {
  const TensorDesc x = t.input("x");
  const TensorDesc weight = t.input("weight");
  const Dim rows = volume(leading(x.shape(), 1));
  t.guard(t.architecture() >= 80 && x.dim(-1) % 16 == 0 && x.aligned(16) && weight.aligned(16));
  t.kernel("integer_linear")
      .source(embedded::integer_linear_cu)
      .grid(cdiv(rows, 64) * cdiv(weight.dim(0), 64))
      .block(128)
      .args(x, weight, t.output("y"), rows, weight.dim(0), x.dim(-1));
}

std::string integer_linear_in_onnx(OnnxForm& f) {
  return f.node("MatMulInteger",
                {f.tensor("x"), f.node("Transpose", {f.tensor("weight")}, {{"perm", {1, 0}}})});
}

}  // namespace

void declare_integer_linear(PackBuilder& pack) {
  with_onnx(integer_linear_in_onnx, pack.op("integer_linear"))
      .trait(Trait::rowwise)
      .doc("x @ weight.T for i8, exactly, as i32.")
      .input("x", {i8})
      .input("weight", {i8})
      .output("y")
      .shapes(integer_linear_shapes)
      .cpu("vectors", integer_linear_in_vectors)
      .cuda("tensor_cores", integer_linear_on_tensor_cores)
      .formula(integer_linear_formula)
      .example({{"x", {2, some("rows", 70), 80}, -128, 127},
                {"weight", {some("out", 100), 80}, -128, 127}});
}

}  // namespace opweld

#include "builtins/builtins.hpp"
#include "core/integer.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

std::size_t gathered_axis(const Arguments& arguments) {
  return axis_index(arguments.attr<int>("axis"), arguments.input("table").rank());
}

void gather_shapes(Signature& s) {
  const TensorDesc table = s.input("table");
  const Shape& indices = s.input("indices").shape();
  Shape shape = table.shape();
  shape.insert(shape.erase(shape.begin() + gathered_axis(s)), indices.begin(), indices.end());
  s.output("y", table.dtype(), shape, table.scale());
}

void gather_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"));
  const Dim rows = f.input("table").shape()[gathered_axis(f)];
  Shape in_table = at;
  const auto first = in_table.begin() + gathered_axis(f);
  const auto end = first + f.input("indices").rank();
  const Dim row =
      f.checked(f.load("indices", Shape(first, end)), rows,
                formatted("the index {{}} is outside the table, which has {} rows", rows));
  in_table.insert(in_table.erase(first, end), row);
  f.store("y", at, f.load("table", in_table));
}

std::string gather_in_onnx(OnnxForm& f) {
  return f.node("Gather", {f.tensor("table"), f.tensor("indices")}, {{"axis", f.attr("axis")}});
}

}  // namespace

void declare_gather(PackBuilder& pack) {
  with_onnx(gather_in_onnx, pack.op("gather"))
      .doc("The slices of table along an axis that indices name, as for an embedding.")
      .input("table")
      .input("indices", {i32, i64})
      .attr<int>("axis", 0)
      .output("y")
      .shapes(gather_shapes)
      .formula(gather_formula)
      .example({{"table", {11, 16}}, {"indices", {some("batch", 3), some("seq", 9)}, 0, 10}})
      .example({{"table", {2, 11, some("width", 9)}}, {"indices", {5}, 0, 10}}, {{"axis", 1}});
}

}  // namespace opweld

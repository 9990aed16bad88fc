#include "builtins/index/gather.hpp"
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

Dim checked_index(Indices& f, const Shape& at, const Dim& rows) {
  Scalar index = cast(f.load("indices", at), i64);
  // An index below -extent is left as it is, so that the error shows the caller's own number.
  if (f.attr<bool>("from_end"))
    index = where((index < 0) & (index >= value_of(-rows)), index + value_of(rows), index);
  return f.checked(index, rows,
                   formatted("the index {{}} is outside the table, which has {} rows", rows));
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
  const Dim row = checked_index(f, Shape(first, end), rows);
  in_table.insert(in_table.erase(first, end), row);
  f.store("y", at, f.load("table", in_table));
}

std::string gather_in_onnx(OnnxForm& f) {
  return f.node("Gather", {f.tensor("table"), f.tensor("indices")}, {{"axis", f.attr("axis")}});
}

void take_shapes(Signature& s) {
  const TensorDesc table = s.input("table");
  require_indices_within(s, table, "table");
  s.output("y", table.dtype(), s.input("indices").shape(), table.scale());
}

void take_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"));
  Shape in_table = at;
  in_table[gathered_axis(f)] = checked_index(f, at, f.input("table").shape()[gathered_axis(f)]);
  f.store("y", at, f.load("table", in_table));
}

std::string take_in_onnx(OnnxForm& f) {
  return f.node("GatherElements", {f.tensor("table"), f.tensor("indices")},
                {{"axis", f.attr("axis")}});
}

Declaration declare_lookup(PackBuilder& pack, const char* name, OnnxWriter write) {
  return with_onnx(write, pack.op(name))
      .input("table")
      .input("indices", {i32, i64})
      .attr<int>("axis", 0)
      .attr<bool>("from_end", false)
      .output("y");
}

}  // namespace

void require_indices_within(Signature& s, const TensorDesc& tensor, const std::string& name) {
  const TensorDesc indices = s.input("indices");
  s.require(indices.rank() == tensor.rank(), "indices must have the rank of " + name);
  const std::size_t axis = axis_index(s.attr<int>("axis"), tensor.rank());
  for (std::size_t i = 0; i < tensor.shape().size(); ++i)
    s.require(i == axis || indices.shape()[i] <= tensor.shape()[i],
              "indices is larger than " + name);
}

void declare_gather(PackBuilder& pack) {
  declare_lookup(pack, "take_along_axis", take_in_onnx)
      .doc("For each of indices, the element of table that has it as its index along an axis.")
      .shapes(take_shapes)
      .formula(take_formula)
      .example({{"table", {9, 11}}, {"indices", {some("rows", 9), some("width", 40)}, -11, 10}},
               {{"axis", 1}, {"from_end", true}});
  declare_lookup(pack, "gather", gather_in_onnx)
      .doc("The slices of table along an axis that indices name, as for an embedding.")
      .shapes(gather_shapes)
      .formula(gather_formula)
      .example({{"table", {11, 16}}, {"indices", {some("batch", 3), some("seq", 9)}, 0, 10}})
      .example({{"table", {2, 11, some("width", 9)}}, {"indices", {5}, 0, 10}}, {{"axis", 1}});
}

}  // namespace opweld

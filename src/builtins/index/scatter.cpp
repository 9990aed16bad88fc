#include <cstring>

#include "builtins/builtins.hpp"
#include "builtins/index/gather.hpp"
#include "codegen/cpu/loops.hpp"
#include "codegen/cuda/kernel_source.hpp"
#include "codegen/indexed.hpp"
#include "codegen/scalar_node.hpp"
#include "codegen/tactics.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "embedded/scatter.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

constexpr const char* scatter_refusal = "the index {} is outside x";

// The primitive that joins an update to what is there; nothing if the update replaces that.
std::optional<Opcode> scatter_reduction(const Arguments& arguments) {
  const auto name = arguments.attr<std::string>("reduction");
  if (name == "add") return Opcode::add;
  if (name == "mul") return Opcode::multiply;
  if (name == "max") return Opcode::maximum;
  if (name == "min") return Opcode::minimum;
  if (name != "none") fail("the reduction {} is not one of none, add, mul, max, min", name);
  return std::nullopt;
}

void scatter_shapes(Signature& s) {
  const TensorDesc updates = s.input("updates");
  scatter_reduction(s);
  require_indices_within(s, s.input("x"), "x");
  s.require(
      updates.dtype() == s.input("x").dtype() && updates.shape() == s.input("indices").shape(),
      "updates must have the type of x, and the shape of indices");
}

void join_element(Loop join, const Run& target, const Run& update) {
  if (join == nullptr) return convert_run(target, update, 1);
  std::array<std::int64_t, 2> held{};
  const DType dtype = compute_type(target.dtype);
  convert_run({held.data(), dtype}, target, 1);
  convert_run({&held[1], dtype}, update, 1);
  const std::array<const void*, 2> operands{held.data(), &held[1]};
  join(held.data(), operands.data(), 1);
  convert_run(target, {held.data(), dtype}, 1);
}

void scatter_elements(const Call& call, Loop join) {
  const View& indices = call.input("indices");
  const View& updates = call.input("updates");
  const View& y = call.output("y");
  const std::size_t axis = axis_index(call.attr<int>("axis"), y.shape.size());
  const std::int64_t least = call.attr<bool>("from_end") ? -y.shape[axis] : 0;
  copy_elements(y, call.input("x"));
  if (indices.size() == 0) return;
  // A row of updates that all have one index is copied in one run.
  Extents rows = indices.shape;
  const bool has_runs = join == nullptr && indices.strides.back() == 0 && axis + 1 < rows.size();
  const std::int64_t run = has_runs ? std::exchange(rows[rows.size() - 1], 1) : 1;
  Extents at = first_index(rows);
  do {
    Extents place = at;
    convert_run({&place[axis], i64}, {element_at(indices, indices.offset(at)), indices.dtype}, 1);
    if (place[axis] < least || place[axis] >= y.shape[axis])
      throw Error(fault_message(scatter_refusal, place[axis]));
    if (place[axis] < 0) place[axis] += y.shape[axis];
    const Run target{element_at(y, y.offset(place)), y.dtype};
    const Run update{element_at(updates, updates.offset(at)), y.dtype, updates.strides.back()};
    if (has_runs) {
      convert_run(target, update, run);
    } else {
      join_element(join, target, update);
    }
  } while (advance(at, rows));
}

void scatter_on_cpu(Tactic& t) {
  for (const char* name : {"x", "indices", "updates"}) t.accept(name, Strides::any);
  const std::optional<Opcode> reduction = scatter_reduction(t);
  const Loop join = reduction ? find_loop(*reduction, compute_type(t.input("x").dtype())) : nullptr;
  t.callback([join](const Call& call) { scatter_elements(call, join); });
}

void scatter_on_cuda(Tactic& t) {
  t.accept("x", Strides::any);
  const TensorDesc indices = t.accept("indices", Strides::any);
  const TensorDesc updates = t.accept("updates", Strides::any);
  const TensorDesc y = t.output("y");
  const auto copy = [](Indices& f) {
    const Shape at = f.over(f.output_shape("y"));
    f.store("y", at, f.load("x", at));
  };
  const TacticState& state = state_of(t);
  launch_formula(t, indexed_formula(state.schema, state.request, state.signature.outputs, copy),
                 Access::elements);

  const std::optional<Opcode> reduction = scatter_reduction(t);
  const std::string join =
      reduction ? formatted("#define JOIN primitive::{}\n", facts_of(*reduction).name) : "";
  const std::size_t axis = axis_index(t.attr<int>("axis"), y.rank());
  const Dim extent = y.shape()[axis];
  t.kernel("scatter", y.dtype(), compute_type(y.dtype()), indices.dtype(), y.rank(), axis)
      .source(formatted("{}{}{}", formula_headers(), join, embedded::scatter_cu))
      .grid(cdiv(indices.size(), 256))
      .block(256)
      .args(indices, updates, y, indices.shape(), indices.strides(), updates.strides(), y.strides(),
            t.attr<bool>("from_end") ? -extent : 0, extent, t.fault(scatter_refusal));
}

std::string scatter_in_onnx(OnnxForm& f) {
  return f.node("ScatterElements", {f.tensor("x"), f.tensor("indices"), f.tensor("updates")},
                {{"axis", f.attr("axis")}, {"reduction", f.attr("reduction")}});
}

}  // namespace

void declare_scatter(PackBuilder& pack) {
  const Shape some_rows{some("rows", 9), 6};
  with_onnx(scatter_in_onnx, pack.op("scatter"))
      .doc("x with each of updates put, or joined by a reduction, where indices say along an axis.")
      .input("x")
      .input("indices", {i32, i64})
      .input("updates")
      .attr<int>("axis", 0)
      .attr<std::string>("reduction", "none")
      .attr<bool>("from_end", false)
      .output_like("y", "x")
      .shapes(scatter_shapes)
      .cpu("reference", scatter_on_cpu)
      .cuda("atomics", scatter_on_cuda)
      .example({{"x", {5, 7}}, {"indices", some_rows, -5, 4}, {"updates", some_rows}},
               {{"reduction", "max"}, {"from_end", true}})
      .example({{"x", {5, 7}}, {"indices", {5, 1}, 0, 6}, {"updates", {5, 1}}}, {{"axis", 1}});
}

}  // namespace opweld

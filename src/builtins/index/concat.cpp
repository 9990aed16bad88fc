#include "builtins/builtins.hpp"
#include "codegen/indexed.hpp"
#include "codegen/tactics.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

std::size_t axis_of(const Arguments& arguments) {
  return axis_index(arguments.attr<int>("axis"), arguments.input("x").shape().size());
}

// In the formula, each element of y chooses its part. More parts than this are copied in turn.
constexpr std::size_t most_chosen_among = 8;

void concat_formula(Indices& f) {
  const std::size_t axis = axis_of(f);
  const Shape at = f.over(f.output_shape("y"));
  Shape in_part = at;
  Dim start;
  std::optional<Scalar> chosen;
  for (std::size_t i = 0; i < f.count("x"); ++i) {
    const Dim end = start + f.input("x", i).shape()[axis];
    const Condition is_inside = at[axis] >= start && (i + 1 == f.count("x") || at[axis] < end);
    in_part[axis] = at[axis] - std::exchange(start, end);
    const Scalar element = f.load("x", in_part, is_inside, i);
    chosen = chosen ? where(value_of(is_inside), element, *chosen) : element;
  }
  f.store("y", at, chosen.value());
}

void concat_shapes(Signature& s) {
  const TensorDesc first = s.input("x");
  const std::size_t axis = axis_of(s);
  Shape shape = first.shape();
  for (std::size_t i = 1; i < s.count("x"); ++i) {
    Shape other = s.input("x", i).shape();
    s.require(s.input("x", i).dtype() == first.dtype() && other.size() == shape.size(),
              "each x must have one type and rank");
    shape[axis] = shape[axis] + other[axis];
    other[axis] = shape[axis];
    s.require(other == shape,
              formatted("each x must have the same extents, but for axis {}", axis));
  }
  s.output("y", first.dtype(), shape, first.scale());
  SignatureState& state = state_of(s);
  if (s.count("x") <= most_chosen_among)
    state.result.formula =
        indexed_formula(state.schema, state.request, state.result.outputs, concat_formula);
}

// Takes the parts as they are, and has y stored with its axes in the order of the first.
void arrange_parts(Tactic& t) {
  t.guard(t.count("x") > most_chosen_among);
  for (std::size_t i = 0; i < t.count("x"); ++i) t.accept("x", Strides::any, i);
  const Shape& strides = t.input("x").strides();
  if (std::ranges::none_of(strides, [](const Dim& stride) { return identical(stride, 0); }))
    t.arrange("y", axis_order(strides));
}

void concat_on_cpu(Tactic& t) {
  arrange_parts(t);
  t.callback([axis = axis_of(t)](const Call& call) {
    View place = call.output("y");
    for (std::size_t i = 0; i < call.count("x"); ++i) {
      place.shape = call.input("x", i).shape;
      copy_elements(place, call.input("x", i));
      place.data = element_at(place, place.shape[axis] * place.strides[axis]);
    }
  });
}

void concat_on_cuda(Tactic& t, Access access) {
  arrange_parts(t);
  if (access == Access::elements) t.last_resort();
  const TacticState& state = state_of(t);
  Dim start;
  for (std::size_t i = 0; i < t.count("x") && !state.result.guard.never(); ++i) {
    const Shape& part = t.input("x", i).shape();
    const auto place = [&](Indices& f) {
      Shape at = f.over(part);
      const Scalar element = f.load("x", at, true, i);
      at[axis_of(t)] = at[axis_of(t)] + start;
      f.store("y", at, element);
    };
    launch_formula(t, indexed_formula(state.schema, state.request, state.signature.outputs, place),
                   access);
    start = start + part[axis_of(t)];
  }
}

std::string concat_in_onnx(OnnxForm& f) {
  std::vector<std::string> parts;
  while (parts.size() < f.count("x")) parts.push_back(f.tensor("x", parts.size()));
  return f.node("Concat", parts, {{"axis", f.attr("axis")}});
}

}  // namespace

void declare_concat(PackBuilder& pack) {
  const Dim rows = some("rows", 9);
  const Declaration op = with_onnx(concat_in_onnx, pack.op("concat"));
  op.trait(indexed_trait)
      .trait(Trait::bounded)
      .doc("The tensors, one after another along an axis.")
      .variadic_input("x")
      .attr<int>("axis")
      .output("y")
      .shapes(concat_shapes)
      .cpu("parts", concat_on_cpu)
      .cuda("vector_parts", [](Tactic& t) { concat_on_cuda(t, Access::vectors); })
      .cuda("parts", [](Tactic& t) { concat_on_cuda(t, Access::elements); });
  add_formula_tactics(op)
      .example(std::vector<ExampleInput>(most_chosen_among + 1, {"x", {rows, 8}}), {{"axis", 1}})
      .example({{"x", {rows, 1, 32}}, {"x", {rows, some("length", 20), 32}}}, {{"axis", 1}})
      .example({{"x", {rows, 3}}, {"x", {rows, some("width", 40)}}, {"x", {rows, 16}}},
               {{"axis", -1}});
}

}  // namespace opweld

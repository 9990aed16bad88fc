// Building a formula that has indices of its own.
#include "codegen/indexed.hpp"

#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "codegen/tactics.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {

struct IndicesState {
  const Schema& schema;
  const Request& request;
  const std::vector<Operand>& outputs;
  std::optional<Loops> loops;
  std::vector<std::optional<Scalar>> results;
  std::vector<Scalar> checked;
};

Indices::Indices(IndicesState& state)
    : Arguments(state.schema, state.request, state.request.inputs), state_(state) {}

const Shape& Indices::output_shape(std::string_view name) const {
  return state_.outputs.at(schema_.output_position(name)).shape;
}

Shape Indices::over(const Shape& extents, std::vector<int> reduced_axes) {
  if (state_.loops) fail("a formula states its loops once");
  std::ranges::sort(reduced_axes);
  state_.loops =
      Loops{extents, std::move(reduced_axes), std::vector<Destination>(state_.outputs.size())};
  return axis_symbols(extents);
}

Scalar Indices::load(std::string_view name, const Shape& index, const Condition& when,
                     std::size_t tensor) {
  const TensorDesc from = input(name, tensor);
  if (from.rank() != std::ssize(index))
    fail("{} has {} axes, so {} is no index of it", name, from.rank(), index);
  const auto position = static_cast<std::int64_t>(input_position(schema_, request_, name, tensor));
  ScalarNode node{
      {Opcode::load, compute_type(from.dtype()), {}, position, 0, index, when}, {}, from.dtype()};
  if (when.never()) node.instruction = {Opcode::constant, compute_type(from.dtype())};
  // `checked` numbered its symbols for the whole formula, and a load numbers them by its operands.
  std::vector<std::size_t> used;
  const auto renumbered = [&](const Dim& symbol) {
    const std::optional<std::size_t> number = gathered_number(symbol);
    if (!number) return symbol;
    if (std::ranges::count(used, *number) == 0) used.push_back(*number);
    return gathered_symbol(std::ranges::find(used, *number) - used.begin(), symbol.max() + 1);
  };
  for (Dim& part : node.instruction.index) part = substitute(part, renumbered);
  node.instruction.when = Condition(substitute(node.instruction.when.indicator(), renumbered));
  for (const std::size_t number : used) node.operands.push_back(state_.checked.at(number));
  return ScalarNode::make(std::move(node));
}

Dim Indices::checked(const Scalar& value, const Dim& extent, std::string message) {
  if (!is_integer(value.dtype())) fail("an index must be an integer, not {}", value.dtype());
  const Instruction check{
      .opcode = Opcode::checked, .dtype = i64, .index = {extent}, .text = std::move(message)};
  state_.checked.push_back(ScalarNode::make({check, {cast(value, i64)}, i64}));
  return gathered_symbol(state_.checked.size() - 1, extent);
}

void Indices::store(std::string_view name, const Shape& index, const Scalar& value) {
  const std::size_t position = schema_.output_position(name);
  const Shape& shape = output_shape(name);
  if (!state_.loops) fail("a formula states its loops with over() before it stores");
  if (shape.size() != index.size())
    fail("{} has {} axes, so {} is no index of it", name, shape.size(), index);
  state_.loops->destinations[position] = {shape, index};
  state_.results[position] = value;
}

Formula indexed_formula(const Schema& schema, const Request& request,
                        const std::vector<Operand>& outputs,
                        const std::function<void(Indices&)>& describe) {
  IndicesState state{schema, request, outputs};
  state.results.resize(outputs.size());
  Indices indices = from_state<Indices>(state);
  describe(indices);
  std::vector<Scalar> results;
  for (const std::optional<Scalar>& result : state.results) {
    if (!result) fail("its formula does not store {}", schema.outputs[results.size()].name);
    results.push_back(*result);
  }
  Formula formula = to_formula(results);
  formula.loops = std::move(state.loops);
  validate(formula, request.inputs.size());

  Shape row;
  Dim position;
  for (const int axis : formula.loops->reduced) {
    row.push_back(formula.loops->extents[axis]);
    position = position * row.back() + axis_symbol(axis, row.back());
  }
  for (Instruction& step : formula.instructions) {
    if (step.opcode == Opcode::row_length)
      step = {.opcode = Opcode::index, .dtype = i64, .index = {volume(row)}};
    if (step.opcode == Opcode::row_position)
      step = {.opcode = Opcode::index, .dtype = i64, .index = {position}};
  }
  const std::vector<bool> varying = varying_in_row(formula);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (varying[formula.results[i]] &&
        !uses_any_axis(formula.loops->destinations[i].index, formula.loops->reduced)) {
      fail("{} has one element for a row, so what is stored there must be a reduction",
           schema.outputs[i].name);
    }
  }
  return formula;
}

Declaration Declaration::formula(std::function<void(Indices&)> describe) const {
  shapes([before = state_.describe, describe = std::move(describe)](Signature& s) {
    if (before) before(s);
    SignatureState& state = state_of(s);
    state.result.formula =
        indexed_formula(state.schema, state.request, state.result.outputs, describe);
  });
  const bool is_view =
      std::ranges::any_of(state_.tactics, [](const auto& tactic) { return !tactic.device; });
  // A view needs no tactic: its formula is for others to absorb.
  return is_view ? trait(indexed_trait) : add_formula_tactics(trait(indexed_trait));
}

}  // namespace opweld

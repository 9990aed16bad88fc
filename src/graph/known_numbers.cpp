#include "graph/known_numbers.hpp"

#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using MaybeDim = std::optional<Dim>;

bool is_small_and_integral(const Operand& operand) {
  return !is_float(operand.dtype) && operand.dtype != u64 && operand.shape.size() <= 1 &&
         volume(operand.shape).is_constant() &&
         std::cmp_less_equal(volume(operand.shape).value(), max_rank);
}

// Nothing if the type might wrap it.
MaybeDim held_as(const Dim& number, DType dtype) {
  if (dtype == boolean) return (number != 0).indicator();
  return with_type(dtype, [&]<class T>(T) -> MaybeDim {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (std::in_range<T>(number.min()) && std::in_range<T>(number.max())) return number;
    }
    return std::nullopt;
  });
}

MaybeDim primitive_of(const Instruction& step, const Shape& x) {
  switch (step.opcode) {
    using enum Opcode;
    case cast: return x[0];
    case add: return x[0] + x[1];
    case subtract: return x[0] - x[1];
    case negate: return -x[0];
    case multiply: return x[0] * x[1];
    case floor_quotient: return select(x[1] == 0, 0, x[0] / (x[1] + (x[1] == 0).indicator()));
    case floor_remainder: return x[0] % (x[1] + (x[1] == 0).indicator());
    case absolute: return max(x[0], -x[0]);
    case equal: return (x[0] == x[1]).indicator();
    case not_equal: return (x[0] != x[1]).indicator();
    case less: return (x[0] < x[1]).indicator();
    case less_equal: return (x[0] <= x[1]).indicator();
    case minimum: return min(x[0], x[1]);
    case maximum: return max(x[0], x[1]);
    case where: return select(x[0] != 0, x[1], x[2]);
    case bit_and: return step.dtype == boolean ? MaybeDim(min(x[0], x[1])) : std::nullopt;
    case bit_or: return step.dtype == boolean ? MaybeDim(max(x[0], x[1])) : std::nullopt;
    case bit_xor:
      return step.dtype == boolean ? MaybeDim((x[0] != x[1]).indicator()) : std::nullopt;
    case checked:
      return (x[0] >= 0 && x[0] < step.index[0]).always() ? MaybeDim(x[0]) : std::nullopt;
    default: return std::nullopt;
  }
}

MaybeDim loaded(const Instruction& load, const Shape& operands, const Shape& numbers) {
  if (load.when.never()) return 0;
  const Dim place = load.index.empty() ? 0 : substitute(load.index[0], [&](const Dim& symbol) {
    const std::optional<std::size_t> operand = gathered_number(symbol);
    return operand ? operands.at(*operand) : symbol;
  });
  if (!load.when.always() || !place.is_constant() ||
      std::cmp_greater_equal(static_cast<std::size_t>(place.value()), numbers.size()))
    return std::nullopt;
  return numbers[place.value()];
}

// Each instruction's value at one index.
std::vector<MaybeDim> values_at(const Formula& formula, const Shape& index,
                                const std::vector<Shape>& inputs) {
  std::vector<MaybeDim> values;
  for (const Instruction& general : formula.instructions) {
    const Instruction step = at_index(general, index);
    Shape operands;
    for (const int operand : step.operands) {
      if (values[operand]) operands.push_back(*values[operand]);
    }
    MaybeDim value;
    if (operands.size() == step.operands.size() && !is_float(step.dtype)) {
      value = step.opcode == Opcode::constant ? step.integer
              : step.opcode == Opcode::index  ? step.index[0]
              : step.opcode == Opcode::load   ? loaded(step, operands, inputs[step.integer])
                                              : primitive_of(step, operands);
    }
    values.push_back(value ? held_as(*value, step.dtype) : std::nullopt);
  }
  return values;
}

}  // namespace

std::optional<Shape> known_numbers(const GraphData::Value& value) {
  if (value.operand.has_values) return value.operand.values;
  if (!value.is_constant() || !is_small_and_integral(value.operand)) return value.numbers;
  const std::vector<std::int64_t> numbers = tensor_of(value).to_vector<std::int64_t>();
  return Shape(numbers.begin(), numbers.end());
}

std::vector<std::optional<Shape>> known_results(const GraphData& graph, const GraphData::Node& node,
                                                const Request& request,
                                                const ResolvedSignature& signature) try {
  std::vector<std::optional<Shape>> unknown(signature.outputs.size());
  // A node with a rule on shapes has to stay, so that the rule is checked.
  if (!signature.formula || signature.formula->reduces() || !signature.constraints.empty() ||
      !std::ranges::all_of(signature.outputs, is_small_and_integral))
    return unknown;
  std::vector<Shape> inputs;
  for (const int input : node.inputs) {
    const std::optional<Shape> numbers = input < 0 ? Shape() : known_numbers(graph.values[input]);
    if (!numbers) return unknown;
    inputs.push_back(*numbers);
  }
  const Formula formula =
      with_loops(with_constants(*signature.formula, request), shapes_of(request.inputs));
  const Shape& extents = formula.loops->extents;
  const auto is_in_order = [&](const Destination& to) {
    return identical(to.index, axis_symbols(extents));
  };
  if (!std::ranges::all_of(formula.loops->destinations, is_in_order)) return unknown;
  std::vector<std::optional<Shape>> results(unknown.size(), Shape());
  for (std::int64_t i = 0; i < volume(extents).value(); ++i) {
    const std::vector<MaybeDim> values = values_at(formula, {i}, inputs);
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (!values[formula.results[k]]) return unknown;
      results[k]->push_back(*values[formula.results[k]]);
    }
  }
  return results;
} catch (const Error&) {
  // Arithmetic that overflows is left to wrap when the engine runs.
  return std::vector<std::optional<Shape>>(signature.outputs.size());
}

}  // namespace opweld

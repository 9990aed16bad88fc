#include "graph/known_numbers.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using MaybeDim = std::optional<Dim>;

struct Fraction {
  Dim numerator;
  std::int64_t denominator = 1;
};

using MaybeFraction = std::optional<Fraction>;

bool is_small(const Operand& operand) {
  const Dim size = volume(operand.shape);
  const bool has_digits =
      is_float(operand.dtype) ? size_of(operand.dtype) >= 4 : operand.dtype != u64;
  return has_digits && size.is_constant() && size.value() <= max_known_elements;
}

// Nothing if the type might wrap it. An extent that has no range is taken to fit an i32.
MaybeDim held_as(const Dim& number, DType dtype) {
  if (dtype == boolean) return (number != 0).indicator();
  bool is_free = false;
  for_each_symbol(number, [&](const Dim& symbol) { is_free |= symbol.max() == Dim::unbounded; });
  if (dtype == i32 && is_free) return number;
  return with_type(dtype, [&]<class T>(T) -> MaybeDim {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (std::in_range<T>(number.min()) && std::in_range<T>(number.max())) return number;
    }
    return std::nullopt;
  });
}

Dim towards_zero(const Dim& a, const Dim& b) {
  const Dim by = b + (b == 0).indicator();
  // Either rounding gives an exact quotient, whatever its sign.
  if (identical(a / by * by, a)) return select(b == 0, 0, a / by);
  return select(b == 0, 0,
                select((a < 0).indicator() == (by < 0).indicator(), a / by, cdiv(a, by)));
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
    case truncated_quotient: return towards_zero(x[0], x[1]);
    case truncated_remainder: return select(x[1] == 0, 0, x[0] - towards_zero(x[0], x[1]) * x[1]);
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

// A number with few enough digits that an f32 holds its products with extents.
MaybeFraction fraction_of(double number) {
  for (std::int64_t denominator = 1; denominator <= 256; denominator *= 2) {
    const double numerator = number * static_cast<double>(denominator);
    if (std::abs(numerator) <= 0x1p24 && numerator == std::trunc(numerator))
      return Fraction{static_cast<std::int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

// For an instruction that takes or gives floats.
MaybeFraction float_result(const Instruction& step, const std::vector<Fraction>& x) {
  const auto& [top, bottom] = x[0];
  if (step.opcode == Opcode::round_down) return Fraction{top / bottom};
  if (step.opcode == Opcode::round_up) return Fraction{cdiv(top, bottom)};
  if (step.opcode == Opcode::cast && is_integer(step.dtype))
    return Fraction{towards_zero(top, bottom)};
  if (step.opcode == Opcode::cast)
    return step.dtype == f32 || step.dtype == f64 ? MaybeFraction(x[0]) : std::nullopt;
  // Any other float quotient is inexact, so it is followed only into the operations above, which
  // make it an integer.
  const auto is_exact = [](const Fraction& each) {
    return each.denominator <= 1 << 16 && std::has_single_bit<std::uint64_t>(each.denominator);
  };
  if (x.size() != 2 || !std::ranges::all_of(x, is_exact)) return std::nullopt;
  if (step.opcode == Opcode::multiply)
    return Fraction{top * x[1].numerator, bottom * x[1].denominator};
  const Shape alike{top * x[1].denominator, x[1].numerator * bottom};
  if (step.opcode == Opcode::divide) {
    if (!alike[1].is_constant() || alike[1].value() <= 0) return std::nullopt;
    const std::int64_t common = std::gcd(alike[0].divisor(), alike[1].value());
    return Fraction{alike[0] / common, alike[1].value() / common};
  }
  const MaybeDim result = step.opcode == Opcode::floor_quotient ||
                                  step.opcode == Opcode::floor_remainder ||
                                  step.opcode == Opcode::truncated_remainder
                              ? std::nullopt
                              : primitive_of(step, alike);
  return result ? MaybeFraction({*result, is_float(step.dtype) ? bottom * x[1].denominator : 1})
                : std::nullopt;
}

std::optional<Fractions> in_common_terms(const std::vector<MaybeFraction>& elements) {
  Fractions all;
  for (const MaybeFraction& element : elements) {
    if (!element) return std::nullopt;
    all.denominator = checked_multiply(
        all.denominator, element->denominator / std::gcd(all.denominator, element->denominator));
  }
  for (const MaybeFraction& element : elements)
    all.numerators.push_back(element->numerator * (all.denominator / element->denominator));
  return all;
}

std::optional<Fractions> known_fractions(const GraphData::Value& value) {
  if (value.operand.has_values) return Fractions{value.operand.values};
  if (!value.is_constant() || !is_small(value.operand)) return value.numbers;
  if (!is_float(value.operand.dtype)) {
    const std::vector<std::int64_t> numbers = tensor_of(value).to_vector<std::int64_t>();
    return Fractions{{numbers.begin(), numbers.end()}};
  }
  std::vector<MaybeFraction> elements;
  for (const double number : tensor_of(value).to_vector<double>())
    elements.push_back(fraction_of(number));
  return in_common_terms(elements);
}

// Works out a formula at one index.
struct Evaluation {
  const Formula& formula;
  const Request& request;
  const std::vector<Fractions>& inputs;
  std::vector<MaybeFraction> values;

  void run(const Shape& index) {
    values.clear();
    for (const Instruction& step : formula.instructions) {
      MaybeFraction value = result_of(at_index(step, index));
      if (value && !is_float(step.dtype)) value = whole(held_as(value->numerator, step.dtype));
      values.push_back(std::move(value));
    }
  }

  static MaybeFraction whole(const MaybeDim& number) {
    return number ? MaybeFraction(Fraction{*number}) : std::nullopt;
  }

  MaybeFraction result_of(const Instruction& step) const {
    std::vector<Fraction> operands;
    Shape numerators;
    bool has_floats = is_float(step.dtype);
    for (const int operand : step.operands) {
      if (!values[operand]) return std::nullopt;
      numerators.push_back(operands.emplace_back(*values[operand]).numerator);
      has_floats |= is_float(formula.instructions[operand].dtype);
    }
    if (step.opcode == Opcode::constant)
      return is_float(step.dtype) ? fraction_of(step.real) : Fraction{step.integer};
    if (step.opcode == Opcode::index) return Fraction{step.index[0]};
    if (step.opcode == Opcode::load) return loaded(step, numerators);
    if (step.opcode == Opcode::where && numerators[0].is_constant())
      return operands[numerators[0].value() != 0 ? 1 : 2];
    return has_floats ? float_result(step, operands) : whole(primitive_of(step, numerators));
  }

  MaybeFraction loaded(const Instruction& load, const Shape& operands) const {
    if (load.when.never()) return Fraction{0};
    const Dim place =
        substitute(offset_at(load.index, dense_strides(request.inputs[load.integer].shape)),
                   [&](const Dim& symbol) {
                     const std::optional<std::size_t> operand = gathered_number(symbol);
                     return operand ? operands.at(*operand) : symbol;
                   });
    const Fractions& from = inputs[load.integer];
    if (!load.when.always() || !place.is_constant() ||
        static_cast<std::size_t>(place.value()) >= from.numerators.size())
      return std::nullopt;
    return Fraction{from.numerators[place.value()], from.denominator};
  }
};

}  // namespace

std::optional<Dim> integer_result(const Instruction& step, const Shape& operands) {
  const MaybeDim result = primitive_of(step, operands);
  return result ? held_as(*result, step.dtype) : std::nullopt;
}

std::optional<Shape> known_numbers(const GraphData::Value& value) {
  std::optional<Fractions> known =
      is_float(value.operand.dtype) ? std::nullopt : known_fractions(value);
  return known ? std::optional(std::move(known->numerators)) : std::nullopt;
}

std::vector<std::optional<Fractions>> known_results(const GraphData& graph,
                                                    const GraphData::Node& node,
                                                    const Request& request,
                                                    const ResolvedSignature& signature) try {
  std::vector<std::optional<Fractions>> unknown(signature.outputs.size());
  if (node.is("enter")) return {graph.values[node.inputs[0]].numbers};
  // A node with a rule on shapes has to stay, so that the rule is checked.
  if (!signature.formula || signature.formula->reduces() || !signature.constraints.empty() ||
      !std::ranges::all_of(signature.outputs, is_small))
    return unknown;
  std::vector<Fractions> inputs;
  for (const int input : node.inputs) {
    const std::optional<Fractions> numbers =
        input < 0 ? Fractions() : known_fractions(graph.values[input]);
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

  Evaluation evaluation{formula, request, inputs};
  std::vector<std::vector<MaybeFraction>> elements(unknown.size());
  const Extents shape = evaluate(extents, {});
  Extents index = first_index(shape);
  for (std::int64_t i = 0; i < volume(shape); ++i, advance(index, shape)) {
    evaluation.run(to_shape(index));
    for (std::size_t k = 0; k < elements.size(); ++k)
      elements[k].push_back(evaluation.values[formula.results[k]]);
  }
  std::vector<std::optional<Fractions>> results;
  std::ranges::transform(elements, std::back_inserter(results), in_common_terms);
  return results;
} catch (const Error&) {
  // Arithmetic that overflows is left to wrap when the engine runs.
  return std::vector<std::optional<Fractions>>(signature.outputs.size());
}

}  // namespace opweld

#include "passes/recover/cells.hpp"

#include "codegen/indices.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "graph/known_numbers.hpp"

namespace opweld {
namespace {

TwoValued two_valued(const Condition& is_first, double first, double second) {
  if (is_first.always() || first == second) return {true, first, first};
  return is_first.never() ? TwoValued{true, second, second} : TwoValued{is_first, first, second};
}

std::optional<double> real_result(Opcode opcode, const std::vector<double>& x) {
  switch (opcode) {
    using enum Opcode;
    case cast: return x[0];
    case negate: return -x[0];
    case add: return x[0] + x[1];
    case subtract: return x[0] - x[1];
    case multiply: return x[0] * x[1];
    case minimum: return std::min(x[0], x[1]);
    case maximum: return std::max(x[0], x[1]);
    case equal: return x[0] == x[1];
    case not_equal: return x[0] != x[1];
    case less: return x[0] < x[1];
    case less_equal: return x[0] <= x[1];
    case where: return x[0] != 0 ? x[1] : x[2];
    default: return std::nullopt;
  }
}

// The element at an index, if they change by a fixed step along each axis.
std::optional<Dim> counting_at(const std::vector<double>& elements, const Extents& shape,
                               const Shape& index) {
  if (std::ranges::any_of(elements, [](double each) { return std::abs(each) >= 0x1p31; }))
    return std::nullopt;
  const Extents strides = dense_strides(shape);
  Dim number = static_cast<std::int64_t>(elements[0]);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = strides[axis];
    const double step = shape[axis] > 1 ? elements[stride] - elements[0] : 0;
    for (std::int64_t place = 0; place < std::ssize(elements); ++place) {
      if (place / stride % shape[axis] > 0 && elements[place] - elements[place - stride] != step)
        return std::nullopt;
    }
    number = number + static_cast<std::int64_t>(step) * index[axis];
  }
  return number;
}

// All operands that have two values must have them under one condition.
MaybeCell float_cell(const Instruction& step, const std::vector<Cell>& operands) {
  Condition is_first = true;
  std::array<std::vector<double>, 2> cases;
  for (const auto& operand : operands) {
    const std::optional<TwoValued> own = as_two_valued(operand);
    if (!own) return std::nullopt;
    if (is_first.always()) is_first = own->is_first;
    const bool is_opposite = identical(own->is_first.indicator(), (!is_first).indicator());
    if (!own->is_first.always() && !is_opposite &&
        !identical(own->is_first.indicator(), is_first.indicator()))
      return std::nullopt;
    cases[0].push_back(is_opposite ? own->second : own->first);
    cases[1].push_back(is_opposite ? own->first : own->second);
  }
  const std::optional<double> first = real_result(step.opcode, cases[0]);
  const std::optional<double> second = real_result(step.opcode, cases[1]);
  return first && second ? cell_of(step.dtype, is_first, *first, *second) : std::nullopt;
}

}  // namespace

MaybeCell cell_of(DType dtype, const Condition& is_first, double first, double second) {
  if (is_float(dtype)) {
    const std::vector<double> rounded =
        Tensor::of<double>({2}, {first, second}).converted(dtype).to_vector<double>();
    return two_valued(is_first, rounded[0], rounded[1]);
  }
  if (dtype == boolean) return select(is_first, first != 0 ? 1 : 0, second != 0 ? 1 : 0);
  if (!(std::abs(first) < 0x1p31 && std::abs(second) < 0x1p31)) return std::nullopt;
  return select(is_first, static_cast<std::int64_t>(first), static_cast<std::int64_t>(second));
}

std::optional<TwoValued> as_two_valued(const Cell& cell) {
  const Dim* number = std::get_if<Dim>(&cell);
  if (number == nullptr) return std::get<TwoValued>(cell);
  if (number->min() < -1 || number->max() - 1 > number->min()) return std::nullopt;
  return two_valued(*number != number->min(), static_cast<double>(number->max()),
                    static_cast<double>(number->min()));
}

MaybeCell cell_of_constant(const GraphData::Value& constant, const Shape& index) {
  constexpr std::int64_t most_read = 1 << 22;
  const Operand& operand = constant.operand;
  const std::int64_t size = volume(operand.shape).value();
  if (size == 0 || size > most_read) return std::nullopt;
  const std::vector<double> elements = tensor_of(constant).to_vector<double>();
  const auto is_everywhere = [&](const auto& expected) {
    std::int64_t place = 0;
    return std::ranges::all_of(elements, [&](double each) { return each == expected(place++); });
  };
  if (is_everywhere([&](std::int64_t) { return elements[0]; }))
    return cell_of(operand.dtype, true, elements[0], elements[0]);
  if (const auto number = is_integer(operand.dtype)
                              ? counting_at(elements, evaluate(operand.shape, {}), index)
                              : std::nullopt)
    return *number;
  if (index.size() < 2) return std::nullopt;
  const std::int64_t columns = operand.shape.back().value();
  const std::int64_t rows = operand.shape.end()[-2].value();
  if (!is_everywhere([&](std::int64_t place) {
        return elements[place % columns <= place / columns % rows ? 0 : 1];
      }))
    return std::nullopt;
  return cell_of(operand.dtype, index.back() <= index.end()[-2], elements[0], elements[1]);
}

MaybeCell cell_of_result(const Instruction& step, const std::vector<Cell>& operands) {
  if (step.opcode == Opcode::constant)
    return is_float(step.dtype) ? Cell(TwoValued{true, step.real, step.real})
                                : Cell(Dim(step.integer));
  if (step.opcode == Opcode::index) return step.index[0];
  if (operands.empty()) return std::nullopt;
  Shape integers;
  for (const Cell& operand : operands) {
    if (const Dim* number = std::get_if<Dim>(&operand)) integers.push_back(*number);
  }
  if (is_float(step.dtype) || integers.size() < operands.size()) return float_cell(step, operands);
  const std::optional<Dim> result = integer_result(step, integers);
  return result ? MaybeCell(*result) : std::nullopt;
}

Shape gathered_index(const Instruction& load, const std::vector<Cell>& operands) {
  const auto gathered = [&](const Dim& symbol) {
    return gathered_number(symbol) ? std::get<Dim>(operands.at(*gathered_number(symbol))) : symbol;
  };
  Shape index;
  for (const Dim& part : load.index) index.push_back(substitute(part, gathered));
  return index;
}

}  // namespace opweld

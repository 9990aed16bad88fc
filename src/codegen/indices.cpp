#include "codegen/indices.hpp"

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// The names of a graph's ranges may not contain `&`, so these symbols cannot clash with them.
constexpr std::string_view axis_prefix = "&i";
constexpr std::string_view gathered_prefix = "&g";

Dim index_symbol(std::string_view prefix, std::size_t number, const Dim& extent) {
  return Dim::symbol(std::string(prefix) + std::to_string(number), 0,
                     std::max<std::int64_t>(extent.max() - 1, 1));
}

std::optional<std::size_t> number_after(std::string_view prefix, const Dim& symbol) {
  const std::string_view name = symbol_name(symbol);
  return name.starts_with(prefix) ? parse_integer(name.substr(prefix.size())) : std::nullopt;
}

template <class Test>
bool has_symbol(const Dim& dim, const Test& test) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return false;
  if (node->kind == DimNode::Kind::symbol) return test(dim);
  return std::ranges::any_of(node->operands,
                             [&](const Dim& part) { return has_symbol(part, test); });
}

// The ends of the shortest runs of axes, from `first` in each shape, that have equal volumes.
std::pair<std::size_t, std::size_t> matching_runs(const Shape& from, const Shape& to,
                                                  std::pair<std::size_t, std::size_t> first) {
  Dim wanted = 1;
  for (std::size_t to_end = first.second + 1; to_end < to.size(); ++to_end) {
    wanted = wanted * to[to_end - 1];
    Dim found = 1;
    for (std::size_t from_end = first.first; from_end <= from.size(); ++from_end) {
      if (identical(found, wanted)) return {from_end, to_end};
      if (from_end < from.size()) found = found * from[from_end];
    }
  }
  return {from.size(), to.size()};
}

}  // namespace

Dim axis_symbol(std::size_t axis, const Dim& extent) {
  return identical(extent, 1) ? 0 : index_symbol(axis_prefix, axis, extent);
}

Shape axis_symbols(const Shape& extents) {
  Shape index;
  for (const Dim& extent : extents) index.push_back(axis_symbol(index.size(), extent));
  return index;
}

Dim gathered_symbol(std::size_t operand, const Dim& extent) {
  return index_symbol(gathered_prefix, operand, extent);
}

std::optional<std::size_t> axis_number(const Dim& symbol) {
  return number_after(axis_prefix, symbol);
}

std::optional<std::size_t> gathered_number(const Dim& symbol) {
  return number_after(gathered_prefix, symbol);
}

bool varies(const Dim& dim) {
  return has_symbol(
      dim, [](const Dim& symbol) { return axis_number(symbol) || gathered_number(symbol); });
}

bool uses_axis(const Dim& dim, std::size_t axis) {
  return has_symbol(dim, [&](const Dim& symbol) { return axis_number(symbol) == axis; });
}

bool uses_any_axis(const Shape& dims, const std::vector<int>& axes) {
  return std::ranges::any_of(dims, [&](const Dim& dim) {
    return std::ranges::any_of(axes, [&](int axis) { return uses_axis(dim, axis); });
  });
}

Dim at_index(const Dim& dim, const Shape& index) {
  return substitute(dim, [&](const Dim& symbol) {
    const std::optional<std::size_t> axis = axis_number(symbol);
    return axis ? index.at(*axis) : symbol;
  });
}

Shape at_index(Shape dims, const Shape& index) {
  for (Dim& dim : dims) dim = at_index(dim, index);
  return dims;
}

Instruction at_index(Instruction step, const Shape& index) {
  step.index = at_index(std::move(step.index), index);
  if (!step.when.always()) step.when = Condition(at_index(step.when.indicator(), index));
  return step;
}

void for_each_index(const Formula& formula, const std::function<void(const Dim&)>& visit) {
  for (const Instruction& step : formula.instructions) {
    std::ranges::for_each(step.index, visit);
    if (!step.when.always()) visit(step.when.indicator());
  }
  for (const Destination& to : formula.loops.value().destinations)
    std::ranges::for_each(to.index, visit);
}

Formula on_loops(Formula formula, Shape extents, std::vector<int> reduced, const Shape& index) {
  for (Instruction& step : formula.instructions) step = at_index(std::move(step), index);
  Loops& loops = formula.loops.value();
  for (Destination& to : loops.destinations) to.index = at_index(to.index, index);
  loops.extents = std::move(extents);
  loops.reduced = std::move(reduced);
  return formula;
}

Dim offset_at(const Shape& index, const Shape& strides) {
  if (index.size() != strides.size())
    fail("the index {} is not for {} axes", index, strides.size());
  Dim offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    offset = offset + index[axis] * strides[axis];
  return offset;
}

Shape broadcast_index(const Shape& shape, const Shape& whole, const Shape& index) {
  Shape own;
  for (const Dim& extent : shape) {
    const std::size_t axis = whole.size() - shape.size() + own.size();
    own.push_back(identical(extent, whole[axis]) ? index[axis]
                                                 : index[axis] * (extent != 1).indicator());
  }
  return own;
}

Shape reshaped_index(const Shape& index, const Shape& from, const Shape& to) {
  Shape result(to.size());
  for (std::pair<std::size_t, std::size_t> first; first.second < to.size();) {
    const auto end = matching_runs(from, to, first);
    Dim flat;
    for (std::size_t axis = first.first; axis < end.first; ++axis)
      flat = flat * from[axis] + index[axis];
    for (std::size_t axis = end.second - 1; axis > first.second; --axis) {
      // Not `%`: in this form the quotients cancel in the offset of a dense tensor.
      const Dim quotient = flat / max(to[axis], 1);
      result[axis] = flat - quotient * to[axis];
      flat = quotient;
    }
    result[first.second] = identical(to[first.second], 1) ? 0 : flat;
    first = end;
  }
  return result;
}

Expansion::Expansion(const Dim& dim) {
  const auto add_term = [&](const Dim& monomial, Dim factor) {
    const DimNode* node = DimNode::of(monomial);
    const bool is_product = node != nullptr && node->kind == DimNode::Kind::product;
    Dim part = 1;
    for (const Dim& each : is_product ? node->operands : Shape{monomial}) {
      Dim& side = varies(each) ? part : factor;
      side = side * each;
    }
    if (part.is_constant()) {
      fixed = fixed + factor;
      return;
    }
    const auto known =
        std::ranges::find_if(parts, [&](const Dim& each) { return identical(each, part); });
    const std::size_t position = known - parts.begin();
    if (position == parts.size()) parts.push_back(part);
    factors.resize(parts.size());
    factors[position] = factors[position] + factor;
  };
  const DimNode* sum = DimNode::of(dim);
  if (sum == nullptr || sum->kind != DimNode::Kind::sum) {
    add_term(dim, 1);
    return;
  }
  fixed = sum->constant;
  for (std::size_t i = 0; i < sum->operands.size(); ++i)
    add_term(sum->operands[i], sum->coefficients[i]);
}

std::optional<Dim> stride_along(const Dim& offset, std::size_t axis) {
  const Expansion expansion(offset);
  Dim stride;
  for (std::size_t i = 0; i < expansion.parts.size(); ++i) {
    if (axis_number(expansion.parts[i]) == axis) {
      stride = expansion.factors[i];
    } else if (uses_axis(expansion.parts[i], axis)) {
      return std::nullopt;
    }
  }
  return stride;
}

Shape broadcast_shape(const std::vector<Shape>& shapes,
                      const std::function<void(const Condition&)>& require) {
  Shape whole;
  for (const Shape& shape : shapes) {
    if (shape.size() > whole.size()) whole.insert(whole.begin(), shape.size() - whole.size(), 1);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const Dim& extent = shape[i];
      Dim& known = whole[whole.size() - shape.size() + i];
      if (identical(extent, known) || identical(extent, 1)) continue;
      if (require) require(known == extent || known == 1 || extent == 1);
      const bool is_decided = extent.is_constant() || (extent.min() > 1 && !(known.min() > 1));
      known = is_decided ? extent : select(known == 1, extent, known);
    }
  }
  return whole;
}

bool uses_rows(const Formula& formula) {
  return formula.reduces() || formula.has(Opcode::row_length) || formula.has(Opcode::row_position);
}

std::vector<bool> varying_in_row(const Formula& formula) {
  std::vector<bool> varying;
  for (const Instruction& step : formula.instructions) {
    bool is_varying = step.opcode == Opcode::input || step.opcode == Opcode::row_position;
    if (formula.loops) {
      is_varying = uses_any_axis(step.index, formula.loops->reduced) ||
                   uses_any_axis({step.when.indicator()}, formula.loops->reduced);
    }
    for (const int operand : step.operands) is_varying |= varying[operand];
    varying.push_back(is_varying && !is_reduction(step.opcode));
  }
  return varying;
}

Formula with_loops(Formula formula, const std::vector<Shape>& inputs) {
  if (formula.loops) return formula;
  Loops loops{broadcast_shape(inputs, {})};
  const Shape index = axis_symbols(loops.extents);
  if (formula.reduces()) loops.reduced = {static_cast<int>(index.size()) - 1};
  const std::vector<bool> varying = varying_in_row(formula);
  for (const int result : formula.results) {
    Destination& to = loops.destinations.emplace_back(Destination{loops.extents, index});
    if (loops.reduced.empty() || varying[result]) continue;
    to.shape.back() = 1;
    to.index.back() = 0;
  }
  for (Instruction& step : formula.instructions) {
    if (step.opcode == Opcode::input) {
      step.opcode = Opcode::load;
      step.index = broadcast_index(inputs.at(step.integer), loops.extents, index);
    } else if (step.opcode == Opcode::row_length || step.opcode == Opcode::row_position) {
      step.index = {step.opcode == Opcode::row_length ? loops.extents.back() : index.back()};
      step.opcode = Opcode::index;
    }
  }
  formula.loops = std::move(loops);
  return formula;
}

std::vector<Shape> shapes_of(const std::vector<Operand>& operands) {
  std::vector<Shape> shapes;
  for (const Operand& operand : operands) shapes.push_back(operand.shape);
  return shapes;
}

std::optional<Formula> as_pointwise(Formula formula, const std::vector<Shape>& inputs) {
  const Loops loops = std::exchange(formula.loops, std::nullopt).value();
  const Shape index = axis_symbols(loops.extents);
  if (formula.reduces() || formula.has(Opcode::index) || formula.has(Opcode::checked))
    return std::nullopt;
  for (const Destination& to : loops.destinations) {
    if (!identical(to.shape, loops.extents) || !identical(to.index, index)) return std::nullopt;
  }
  for (Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::load) continue;
    const Shape& shape = inputs.at(step.integer);
    if (!step.when.always() || shape.size() > index.size()) return std::nullopt;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::size_t own = index.size() - shape.size() + axis;
      const bool is_whole =
          identical(shape[axis], loops.extents[own]) && identical(step.index[axis], index[own]);
      if (!is_whole && !identical(shape[axis], 1)) return std::nullopt;
    }
    step = {Opcode::input, step.dtype, {}, step.integer};
  }
  return formula;
}

}  // namespace opweld

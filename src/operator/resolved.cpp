#include "operator/resolved.hpp"

#include <algorithm>

#include "core/dim/dim_bounds.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

void check_input(const Schema& schema, std::size_t position, const Operand& operand) {
  const InputSchema& declared = schema.input_at(position);
  if (!operand.present) {
    // A fused formula may read nothing.
    if (declared.kind == InputSchema::Kind::optional ||
        (declared.kind == InputSchema::Kind::variadic && schema.has(internal_trait)))
      return;
    fail("the input {} is missing from {}", declared.name, schema);
  }
  if (declared.kind == InputSchema::Kind::shape && !operand.has_values) {
    fail("{} must be a shape (integers known on the host), but is a tensor {}", declared.name,
         operand);
  }
  if (!schema.takes(position, operand.dtype)) {
    fail("{} must be {}, but is {}", declared.name, join(declared.types, " or "), operand);
  }
}

}  // namespace

Operand dense_operand(DType dtype, Shape shape) {
  if (shape.size() > max_rank) fail("a tensor has at most {} axes, not {}", max_rank, shape.size());
  Shape strides = dense_strides(shape);
  return {.dtype = dtype, .shape = std::move(shape), .strides = std::move(strides)};
}

Operand shape_operand(Shape values) {
  if (values.size() > max_rank) {
    fail("a shape has at most {} numbers, not {}", max_rank, values.size());
  }
  Operand operand = dense_operand(i64, {values.size()});
  operand.has_values = true;
  operand.values = std::move(values);
  return operand;
}

std::string to_string(const Operand& operand) {
  if (operand.has_values) return to_string(operand.values);
  return operand.present ? to_string(operand.dtype) + to_string(operand.shape) : "omitted";
}

bool same_arrangement(const Operand& a, const Operand& b) {
  const bool blocked = facts_of(a.layout).blocked;
  return a.layout == b.layout && (blocked || same_strides(a.shape, a.strides, b.strides));
}

bool reads_in_place(const Operand& given, const Operand& wanted) {
  // Without blocks or padding to fill, a layout is only its strides.
  const bool only_strides =
      !facts_of(given.layout).blocked && !facts_of(wanted.layout).blocked &&
      (wanted.layout == Layout::linear ||
       identical(stored_volume(wanted.shape, wanted.layout), volume(wanted.shape)));
  return only_strides ? same_strides(given.shape, given.strides, wanted.strides)
                      : same_arrangement(given, wanted);
}

bool is_rearranged_at_build(const Operand& given) {
  return given.is_constant && given.address.is_constant() && is_constant(given.shape) &&
         is_constant(given.strides);
}

void follow_input(Operand& wanted, const Operand& given) {
  const bool in_place = reads_in_place(given, wanted);
  wanted.address = in_place ? given.address : 0;
  wanted.is_constant = in_place ? given.is_constant : is_rearranged_at_build(given);
}

Dim stored_bytes(const Operand& operand) {
  return stored_volume(operand.shape, operand.layout) * size_of(operand.dtype);
}

Dim at_upper_bounds(const Dim& dim, const std::vector<Size>& sizes) {
  std::vector<SymbolRange> ranges;
  for (const Size& size : sizes) ranges.push_back({size.symbol, 0, size.upper});
  return most_over(dim, ranges);
}

void Request::set_typical(const Bindings& bindings) {
  typical.clear();
  const auto add = [&](const Dim& symbol) {
    const std::string_view name = symbol_name(symbol);
    const std::optional<std::int64_t> value = bindings.find(name);
    if (value && std::ranges::count(typical, name, &Typical::symbol) == 0)
      typical.push_back({std::string(name), *value});
  };
  for (const Operand& input : inputs) {
    for (const Shape* dims : {&input.shape, &input.strides, &input.values}) {
      for (const Dim& dim : *dims) for_each_symbol(dim, add);
    }
  }
}

Request make_request(const Schema& schema, std::vector<Operand> inputs,
                     const Attributes& attributes, std::optional<EpilogueData> epilogue) {
  const std::vector<Operand> operands(inputs.end() - (epilogue ? epilogue->operands : 0),
                                      inputs.end());
  inputs.resize(inputs.size() - operands.size());
  inputs.resize(std::max(inputs.size(), schema.inputs.size()), absent_operand());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_input(schema, i, inputs[i]);
    inputs[i].name = schema.input_at(i).name;
    if (schema.input_at(i).kind == InputSchema::Kind::shape) continue;
    inputs[i].has_values = false;
    inputs[i].values.clear();
  }
  for (Operand operand : operands) {
    operand.name = "operand";
    operand.has_values = false;
    inputs.push_back(std::move(operand));
  }
  return {.inputs = std::move(inputs),
          .attributes = complete_attributes(schema, attributes),
          .epilogue = std::move(epilogue)};
}

std::string Constraint::violation(const Bindings* bindings) const {
  const auto describe = [&](Operand operand) {
    if (bindings != nullptr) {
      operand.shape = to_shape(evaluate(operand.shape, *bindings));
      operand.values = to_shape(evaluate(operand.values, *bindings));
    }
    return formatted("{} is {}", operand.name, operand);
  };
  return shown.empty() ? message : formatted("{}: {}", message, join(shown, ", ", describe));
}

ArgumentData ArgumentData::of(const Argument& argument) {
  ArgumentData data{argument.kind_,     argument.numbers_, argument.real_,
                    argument.position_, argument.text_,    {},
                    argument.field_};
  for (const Argument& member : argument.members_) data.members.push_back(of(member));
  return data;
}

Argument ArgumentData::to_argument() const {
  Argument argument;
  std::tie(argument.kind_, argument.numbers_, argument.real_, argument.position_, argument.text_) =
      std::tie(kind, numbers, real, position, text);
  argument.field_ = field;
  for (const ArgumentData& member : members) argument.members_.push_back(member.to_argument());
  return argument;
}

int add_fault(ResolvedTactic& tactic, const std::string& message) {
  std::vector<std::string>& later = tactic.later_faults;
  if (std::ranges::count(later, message) == 0) later.push_back(message);
  return 1 + static_cast<int>(std::ranges::find(later, message) - later.begin());
}

std::string fault_message(std::string pattern, std::int64_t seen) {
  const std::size_t at = pattern.find("{}");
  return at == std::string::npos ? pattern : pattern.replace(at, 2, std::to_string(seen));
}

}  // namespace opweld

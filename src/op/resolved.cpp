#include "op/resolved.hpp"

#include "core/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

void check_input(const Schema& schema, std::size_t position, const Operand& operand) {
  const InputSchema& declared = schema.input_at(position);
  if (!operand.present) {
    if (declared.kind == InputSchema::Kind::optional) return;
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
  if (values.size() > max_rank)
    fail("a shape has at most {} numbers, not {}", max_rank, values.size());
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
      identical(stored_volume(wanted.shape, wanted.layout), volume(wanted.shape));
  return only_strides ? same_strides(given.shape, given.strides, wanted.strides)
                      : same_arrangement(given, wanted);
}

Dim stored_bytes(const Operand& operand) {
  return stored_volume(operand.shape, operand.layout) * size_of(operand.dtype);
}

Dim at_upper_bounds(const Dim& dim, const std::vector<Size>& sizes) {
  if (sizes.empty()) return dim;
  return substitute(dim, [&](const Dim& symbol) {
    for (const Size& size : sizes) {
      if (identical(size.symbol, symbol)) return size.upper;
    }
    return symbol;
  });
}

Request make_request(const Schema& schema, std::vector<Operand> inputs,
                     const Attributes& attributes) {
  inputs.resize(std::max(inputs.size(), schema.inputs.size()), absent_operand());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_input(schema, i, inputs[i]);
    inputs[i].name = schema.input_at(i).name;
    if (schema.input_at(i).kind == InputSchema::Kind::shape) continue;
    inputs[i].has_values = false;
    inputs[i].values.clear();
  }
  return {.inputs = std::move(inputs), .attributes = complete_attributes(schema, attributes)};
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
  return {argument.kind_, argument.numbers_, argument.real_, argument.position_, argument.text_};
}

Argument ArgumentData::to_argument() const {
  Argument argument;
  std::tie(argument.kind_, argument.numbers_, argument.real_, argument.position_, argument.text_) =
      fields(*this);
  return argument;
}

}  // namespace opweld

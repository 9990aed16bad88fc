#include <algorithm>
#include <bit>

#include "core/integer.hpp"
#include "core/memory.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

// The inputs that a message names, in its order; all of them if it names none.
std::vector<Operand> inputs_named_in(const std::string& message, const Request& request) {
  std::vector<Operand> given;
  std::vector<Operand> named;
  for (const Operand& input : request.inputs) {
    if (input.present) given.push_back(input);
    if (input.present && find_word(message, input.name) != std::string::npos) {
      named.push_back(input);
    }
  }
  std::stable_sort(named.begin(), named.end(), [&](const Operand& a, const Operand& b) {
    return find_word(message, a.name) < find_word(message, b.name);
  });
  return named.empty() ? given : named;
}

}  // namespace

std::size_t input_count(const Schema& schema, const Request& request, std::string_view name) {
  const std::size_t first = schema.input_position(name);
  if (schema.inputs[first].kind == InputSchema::Kind::variadic) {
    return request.own_inputs() - first;
  }
  return request.inputs.at(first).present ? 1 : 0;
}

std::size_t input_position(const Schema& schema, const Request& request, std::string_view name,
                           std::size_t index) {
  if (index > 0 && index >= input_count(schema, request, name)) {
    fail("the input {} has no tensor number {}", name, index);
  }
  return schema.input_position(name) + index;
}

const Operand& TensorDesc::operand() const {
  if (!operand_->present) {
    fail("the input {} was omitted, so it has no type or shape", operand_->name);
  }
  return *operand_;
}

TensorDesc::operator bool() const { return operand_->present; }
DType TensorDesc::dtype() const { return operand().dtype; }
const Shape& TensorDesc::shape() const { return operand().shape; }
const Shape& TensorDesc::strides() const { return operand().strides; }
Layout TensorDesc::layout() const { return operand().layout; }
double TensorDesc::scale() const { return operand().scale; }
bool TensorDesc::is_constant() const { return operand_->is_constant; }

Dim TensorDesc::dim(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail("{} has no axis {}: it is {}", operand_->name, axis, *operand_);
  }
  return shape()[axis_index(axis, shape().size())];
}

Dim TensorDesc::stride(int axis) const { return strides()[axis_index(axis, shape().size())]; }

const Shape& TensorDesc::values() const {
  if (!operand().has_values) {
    fail("{} has no values here; declare it with shape_input", operand_->name);
  }
  return operand_->values;
}

Condition TensorDesc::aligned(std::int64_t bytes) const {
  if (bytes > buffer_alignment || !std::has_single_bit(static_cast<std::uint64_t>(bytes))) {
    fail("an alignment is a power of two up to {}, not {}", buffer_alignment, bytes);
  }
  return operand_->address % bytes == 0;
}

std::size_t Arguments::count(std::string_view input) const {
  return input_count(schema_, request_, input);
}

TensorDesc Arguments::input(std::string_view name, std::size_t index) const {
  const std::size_t position = input_position(schema_, request_, name, index);
  return from_state<TensorDesc>(operands_.at(position), static_cast<int>(position));
}

const Attribute& Arguments::attr(std::string_view name) const {
  return request_.attributes.at(schema_.attribute_position(name)).value;
}

Signature::Signature(SignatureState& state)
    : Arguments(state.schema, state.request, state.request.inputs), state_(state) {}

void Signature::require(const Condition& condition, std::string message) {
  if (condition.always()) return;
  std::vector<Operand> shown = inputs_named_in(message, request_);
  const Constraint constraint{condition, std::move(message), std::move(shown)};
  if (condition.never()) throw Error(constraint.violation(nullptr));
  state_.result.constraints.push_back(constraint);
}

void Signature::output(std::string_view name, DType dtype, Shape shape, double scale) {
  for (const Dim& extent : shape) {
    if (extent.min() >= 0) continue;
    require(extent >= 0,
            formatted("the output {} would have the negative extent {}", name, extent));
  }
  Operand& output = state_.result.outputs[schema_.output_position(name)];
  output = dense_operand(dtype, std::move(shape));
  output.scale = scale;
}

void Signature::shape_output(std::string_view name, Shape values) {
  state_.result.outputs[schema_.output_position(name)] = shape_operand(std::move(values));
}

Dim Signature::size_output(std::string_view name, const Dim& upper, const Dim& typical,
                           DType dtype) {
  if (dtype != i32 && dtype != i64) fail("the size {} must be i32 or i64, not {}", name, dtype);
  output(name, dtype, {});
  const Dim bound = at_upper_bounds(upper, request_.sizes);
  const std::string symbol =
      request_.scope.empty() ? std::string(name) : formatted("{}.{}", request_.scope, name);
  // The symbol's range always has at least two values, because a single value would make it a
  // constant.
  state_.result.sizes.push_back({Dim::symbol(symbol, 0, std::max<std::int64_t>(upper.max(), 1)),
                                 bound, min(typical, upper),
                                 static_cast<int>(schema_.output_position(name))});
  return state_.result.sizes.back().symbol;
}

}  // namespace opweld

#include "schedule/shape_class.hpp"

#include <algorithm>
#include <bit>

#include "core/convert.hpp"
#include "core/digest.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Small numbers are channels, ranks of filters and the like, which tactics specialise on.
bool stays_constant(std::int64_t value) { return value >= -1 && value <= 4; }

std::uint64_t magnitude(std::int64_t value) {
  return value < 0 ? -static_cast<std::uint64_t>(value) : static_cast<std::uint64_t>(value);
}

std::string number_name(std::size_t index) { return "n" + std::to_string(index); }

// The axis whose whole extent one step of `axis` spans, give or take a sign; or -1.
int inner_axis(const Tensor& tensor, std::size_t axis) {
  for (std::size_t other = tensor.shape().size(); other-- > 0;) {
    const std::uint64_t stride = magnitude(tensor.strides()[other]);
    if (tensor.shape()[other] > 1 && stride > 0 &&
        stride * tensor.shape()[other] == magnitude(tensor.strides()[axis])) {
      return static_cast<int>(other);
    }
  }
  return -1;
}

template <class Number>
Dim symbolic_stride(const Tensor& tensor, std::size_t axis, const Number& number) {
  const std::int64_t stride = tensor.strides()[axis];
  const int inner = inner_axis(tensor, axis);
  if (inner < 0) return number(stride);
  const Dim span = symbolic_stride(tensor, inner, number) * number(tensor.shape()[inner]);
  return (stride < 0) == (tensor.strides()[inner] < 0) ? span : -span;
}

}  // namespace

Extents shape_numbers(const Tensor& tensor, const std::string& name) {
  const bool is_vector =
      tensor.shape().size() == 1 && std::cmp_less_equal(tensor.shape()[0], max_rank);
  if (tensor.device().is_cuda() || !is_integer(tensor.dtype()) || !is_vector) {
    fail("{} must be a vector of up to {} integers on the host, but is {} on {}", name, max_rank,
         tensor, tensor.device());
  }
  Extents numbers;
  while (std::cmp_less(numbers.size(), tensor.shape()[0])) numbers.push_back(0);
  convert_run({&numbers[0], i64}, {tensor.data(), tensor.dtype(), tensor.strides()[0]},
              tensor.shape()[0]);
  return numbers;
}

ShapeClass::ShapeClass(const Schema& schema, const Given& inputs, const Given& outputs)
    : schema_(schema), inputs_(inputs), outputs_(outputs) {
  key_.reserve(128);
  key_ += static_cast<char>(inputs.size());
  for (std::size_t i = 0; i < size(); ++i) {
    key_ += tensor_at(i) ? '[' : '-';
    if (!tensor_at(i)) continue;
    const Tensor& tensor = *tensor_at(i);
    if (is_shape(i)) {
      for (const std::int64_t value : shape_numbers(tensor, schema.input_at(i).name)) {
        add_number(value);
      }
      continue;
    }
    key_ += static_cast<char>(tensor.dtype());
    key_ += address_bits(tensor.data()) % class_multiple == 0 ? 'a' : 'u';
    for (const std::int64_t extent : tensor.shape()) add_number(extent);
    if (tensor.view().is_dense()) continue;
    for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      const int inner = inner_axis(tensor, axis);
      key_ += {tensor.strides()[axis] < 0 ? '<' : '>', static_cast<char>(inner)};
      if (inner < 0) add_number(tensor.strides()[axis]);
    }
  }
}

bool ShapeClass::is_shape(std::size_t i) const {
  return i < inputs_.size() && schema_.input_at(i).kind == InputSchema::Kind::shape;
}

void ShapeClass::add_number(std::int64_t value) {
  if (schema_.reads_extents) {
    key_.append("!").append(bytes_of(value));
    return;
  }
  if (stays_constant(value)) {
    key_ += {'=', static_cast<char>(value)};
    return;
  }
  const auto index = static_cast<std::uint16_t>(std::find(numbers_.begin(), numbers_.end(), value) -
                                                numbers_.begin());
  if (index == numbers_.size()) numbers_.push_back(value);
  key_ += {value < 0 ? 'm' : 'p', value % class_multiple == 0 ? 'a' : 'u',
           static_cast<char>(std::bit_width(magnitude(value))), static_cast<char>(index),
           static_cast<char>(index >> 8U)};
}

std::vector<Operand> ShapeClass::operands(const Fixed& fixed) const {
  const auto number = [&](std::int64_t value) { return dim_of(value, fixed); };
  std::vector<Operand> operands(size(), absent_operand());
  for (std::size_t i = 0; i < size(); ++i) {
    if (!tensor_at(i)) continue;
    const Tensor& tensor = *tensor_at(i);
    Shape shape;
    if (is_shape(i)) {
      for (const std::int64_t value : tensor.to_vector<std::int64_t>()) {
        shape.push_back(number(value));
      }
      operands[i] = shape_operand(shape);
      continue;
    }
    for (const std::int64_t extent : tensor.shape()) shape.push_back(number(extent));
    operands[i] = dense_operand(tensor.dtype(), shape);
    for (std::size_t axis = 0; axis < shape.size() && !tensor.view().is_dense(); ++axis) {
      operands[i].strides[axis] = symbolic_stride(tensor, axis, number);
    }
  }
  return operands;
}

Dim ShapeClass::dim_of(std::int64_t value, const Fixed& fixed) const {
  const std::size_t index = std::ranges::find(numbers_, value) - numbers_.begin();
  if (index == numbers_.size() || fixed.contains(index)) return value;
  const auto low = static_cast<std::int64_t>(
      std::min(std::bit_floor(magnitude(value)), std::uint64_t{1} << 62U));
  const std::int64_t multiple = value % class_multiple == 0 ? class_multiple : 1;
  return value < 0 ? Dim::symbol(number_name(index), 1 - low - low, -low, multiple)
                   : Dim::symbol(number_name(index), low, low - 1 + low, multiple);
}

ShapeClass::Fixed ShapeClass::all_fixed() const {
  Fixed fixed;
  for (const std::int64_t number : numbers_) fixed.emplace(fixed.size(), number);
  return fixed;
}

bool ShapeClass::has(const Fixed& fixed) const {
  return std::ranges::all_of(fixed,
                             [&](const auto& each) { return numbers_[each.first] == each.second; });
}

void ShapeClass::bind(Bindings& bindings) const {
  for (std::size_t i = 0; i < numbers_.size(); ++i) bindings.set(number_name(i), numbers_[i]);
}

}  // namespace opweld

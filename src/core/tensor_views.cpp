// Pointers, and the views that one Tensor gives of another's memory.
#include "core/files/file.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"

namespace opweld {

Pointer::Pointer(Buffer buffer, DType dtype, std::int64_t offset)
    : buffer_(std::move(buffer)), dtype_(dtype), offset_(offset) {
  if (offset < 0 || checked_multiply(offset, size_of(dtype)) > buffer_.bytes) {
    fail("element {} of {} is outside a buffer of {} bytes", offset, dtype, buffer_.bytes);
  }
}

void* Pointer::data() const {
  return static_cast<std::byte*>(buffer_.data) + offset_ * size_of(dtype_);
}

Pointer Pointer::operator+(std::int64_t elements) const {
  return {buffer_, dtype_, checked_add(offset_, elements)};
}

Pointer Pointer::reinterpret(DType dtype) const {
  if (address_bits(data()) % size_of(dtype) != 0) {
    fail("the address of element {} of {} is not aligned for {}", offset_, dtype_, dtype);
  }
  // The buffer may start between two elements of the new type.
  const std::int64_t bytes = offset_ * size_of(dtype_);
  const std::int64_t skipped = bytes % size_of(dtype);
  return {part_of(buffer_, skipped, buffer_.bytes - skipped), dtype, bytes / size_of(dtype)};
}

Tensor Pointer::view(const Extents& shape, const Extents& strides) const {
  return {buffer_, dtype_, shape, strides, offset_};
}

Tensor Tensor::flip(int axis) const { return slice(axis, view_.dim(axis) - 1, -1, -1); }

Tensor Tensor::permute(const Extents& order) const {
  Extents new_shape;
  Extents new_strides;
  unsigned taken = 0;
  for (const std::int64_t axis : order) {
    const std::size_t index = axis_index(axis, shape().size());
    taken |= 1U << index;
    new_shape.push_back(shape()[index]);
    new_strides.push_back(strides()[index]);
  }
  if (order.size() != shape().size() || taken + 1 != 1U << order.size()) {
    fail("{} is not an order of the axes of {}", order, *this);
  }
  return pointer().view(new_shape, new_strides);
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  const std::size_t index = axis_index(axis, shape().size());
  const std::int64_t low = step > 0 ? 0 : -1;
  if (step == 0 || std::min(start, stop) < low || std::max(start, stop) > shape()[index] + low) {
    fail("{}:{}:{} is not a slice of axis {} of {}", start, stop, step, axis, *this);
  }
  View part = view_;
  part.shape[index] = std::max<std::int64_t>(ceil_divide(stop - start, step), 0);
  if (part.shape[index] > 1) part.strides[index] *= step;
  return {buffer_, dtype(), part.shape, part.strides,
          checked_add(offset(), checked_multiply(start, strides()[index]))};
}

Tensor Tensor::broadcast_to(const Extents& new_shape) const {
  if (new_shape.size() < shape().size()) fail("{} does not broadcast to {}", *this, new_shape);
  Extents new_strides;
  while (new_strides.size() + shape().size() < new_shape.size()) new_strides.push_back(0);
  for (std::size_t axis = 0; axis < shape().size(); ++axis) {
    const bool is_same = shape()[axis] == new_shape[new_strides.size()];
    if (!is_same && shape()[axis] != 1) fail("{} does not broadcast to {}", *this, new_shape);
    new_strides.push_back(is_same ? strides()[axis] : 0);
  }
  return pointer().view(new_shape, new_strides);
}

Tensor Tensor::reshape(const Extents& new_shape) const {
  if (volume(new_shape) != view_.size()) fail("{} and {} have different volumes", *this, new_shape);
  if (view_.is_dense()) return dense_view(*this, new_shape);
  const std::optional<Shape> new_strides =
      reshaped_strides(to_shape(shape()), to_shape(strides()), to_shape(new_shape));
  if (!new_strides) {
    fail("{} with strides {} cannot be viewed as {}; clone it first", *this, strides(), new_shape);
  }
  return pointer().view(new_shape, evaluate(*new_strides, {}));
}

Tensor Tensor::reinterpret(DType new_type) const {
  View other = view_;
  const auto rescale = [&](std::int64_t& count) {
    const std::int64_t bytes = checked_multiply(count, size_of(dtype()));
    count = bytes / size_of(new_type);
    return bytes % size_of(new_type) == 0;
  };
  if (size_of(new_type) != size_of(dtype())) {
    bool fits = !shape().empty() && (strides().back() == 1 || shape().back() <= 1) &&
                rescale(other.shape[shape().size() - 1]);
    for (std::size_t axis = 0; fits && axis + 1 < shape().size(); ++axis) {
      fits = rescale(other.strides[axis]) || shape()[axis] <= 1;
    }
    if (!fits) {
      fail("{} with strides {} is not made of whole rows of {}", *this, strides(), new_type);
    }
    other.strides[shape().size() - 1] = 1;
  }
  return pointer().reinterpret(new_type).view(other.shape, other.strides);
}

}  // namespace opweld

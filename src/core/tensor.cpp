#include "opweld/tensor.hpp"

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"

namespace opweld {

std::string to_string(const Device& device) {
  return device.is_cuda() ? formatted("cuda:{}", device.index) : "cpu";
}

Tensor::Tensor(Buffer buffer, DType dtype, const Extents& shape)
    : Tensor(std::move(buffer), dtype, shape, dense_strides(shape)) {}

Tensor::Tensor(Buffer buffer, DType dtype, const Extents& shape, const Extents& strides,
               std::int64_t offset)
    : Tensor(std::move(buffer), View{buffer.data, dtype, shape, strides}) {
  const Reach reach = reach_of(shape, strides);
  if (reach.begin == reach.end) return;
  const std::int64_t begin = checked_multiply(checked_add(offset, reach.begin), size_of(dtype));
  const std::int64_t end = checked_multiply(checked_add(offset, reach.end), size_of(dtype));
  if (begin < 0 || end > buffer_.bytes) {
    fail("{} with strides {} at offset {} reaches bytes {}..{}, outside its buffer of {} bytes",
         view_, strides, offset, begin, end, buffer_.bytes);
  }
  view_.data = element_at(view_, offset);
}

Tensor::Tensor(Buffer&& buffer, const View& view) : buffer_(std::move(buffer)), view_(view) {
  if (strides().size() != shape().size()) fail("the strides {} do not fit {}", strides(), view_);
  if (data() == nullptr && view_.size() > 0) fail("{} has elements, but a null pointer", view_);
}

Tensor Tensor::empty(DType dtype, const Extents& shape) {
  return {allocate_host(dense_bytes(dtype, shape)), dtype, shape};
}

std::int64_t Tensor::offset() const {
  return (static_cast<std::byte*>(data()) - static_cast<std::byte*>(buffer_.data)) /
         size_of(dtype());
}

Tensor Tensor::converted(DType dtype) const {
  if (device().is_cuda()) fail("{} is on {}; copy it to the host to read it", *this, device());
  Tensor result = empty(dtype, shape());
  copy_elements(result.view_, view_);
  return result;
}

void Tensor::expect_size(std::size_t count) const {
  if (std::cmp_not_equal(count, view_.size())) {
    fail("{} has {} elements, but {} values were given", *this, view_.size(), count);
  }
}

std::string to_string(const Tensor& tensor) { return to_string(tensor.view()); }

}  // namespace opweld

#include "opweld/view.hpp"

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"

namespace opweld {

Extents::Extents(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Extents::push_back(std::int64_t value) {
  if (size_ == max_rank) fail("a tensor has at most {} axes", max_rank);
  values_[size_++] = value;
}

std::int64_t volume(const Extents& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", shape);
    if (__builtin_mul_overflow(count, extent, &count)) {
      fail("the shape {} overflows 64 bits", shape);
    }
  }
  return count;
}

std::string to_string(const Extents& shape) { return "[" + join(shape, ",") + "]"; }

std::int64_t View::dim(int axis) const { return shape[axis_index(axis, shape.size())]; }

bool View::is_dense() const {
  if (size() == 0) return true;
  if (layout != Layout::linear) return false;
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

std::int64_t View::offset(const Extents& index) const {
  if (index.size() != shape.size()) fail("the index {} does not fit {}", index, *this);
  const LayoutFacts& facts = facts_of(layout);
  std::int64_t total = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const bool blocked = facts.blocked && axis + facts.min_rank == index.size();
    total += blocked ? index[axis] / facts.lanes * strides[axis] + index[axis] % facts.lanes
                     : index[axis] * strides[axis];
  }
  return total;
}

double View::get(std::int64_t offset) const {
  double value = 0;
  convert_run({&value, f64}, {element_at(*this, offset), dtype}, 1);
  return value;
}

void View::set(std::int64_t offset, double value) const {
  convert_run({element_at(*this, offset), dtype}, {&value, f64}, 1);
}

void View::expect(DType wanted) const {
  if (dtype != wanted) fail("a tensor of type {} was read as {}", *this, wanted);
}

std::string to_string(const View& view) { return to_string(view.dtype) + to_string(view.shape); }

}  // namespace opweld

// A description of elements in memory that owns nothing.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "opweld/dtype.hpp"

namespace opweld {

/// The most axes that a tensor can have.
inline constexpr std::size_t max_rank = 8;

/// One integer for each axis, held without allocating.
class Extents {
 public:
  Extents() = default;
  /// Copies the values. More than `max_rank` is an error, here and in `push_back`.
  Extents(std::span<const std::int64_t> values);
  Extents(std::initializer_list<std::int64_t> values)
      : Extents(std::span(values.begin(), values.size())) {}

  /// As in `std::vector`.
  void push_back(std::int64_t value);
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t back() const { return values_[size_ - 1]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Extents&) const = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

/// The product of the extents. Throws for a negative extent or on overflow.
std::int64_t volume(const Extents& shape);
/// As `[4,12]`.
std::string to_string(const Extents& shape);

/// How channels are arranged in memory, with TensorRT's meanings. The numbers are stored.
enum class Layout : std::int32_t {
  linear,
  hwc,
  dhwc,
  hwc8,
  dhwc8,
  hwc16,
  chw2,
  chw4,
  chw16,
  chw32,
  cdhw32
};

/// "LINEAR", "HWC8" and so on.
std::string to_string(Layout layout);

/// Elements at `data[sum(index[axis] * strides[axis])]`. In the CHW and CDHW layouts, the channel
/// stride steps from one block of channels to the next; `offset` knows every layout.
struct View {
  void* data = nullptr;
  DType dtype = f32;
  Extents shape;
  Extents strides;  ///< In elements; zero and negative strides are allowed.
  Layout layout = Layout::linear;
  float scale = 1;  ///< An int8 element stands for itself times this.

  /// The extent of an axis; negative axes count from the end.
  std::int64_t dim(int axis) const;
  /// The number of elements.
  std::int64_t size() const { return volume(shape); }
  /// Whether it is row-major with no gaps.
  bool is_dense() const;
  /// How many elements from `data` the element at `index` is.
  std::int64_t offset(const Extents& index) const;

  /// `data` as a typed pointer. Throws if `T` is not the element type.
  template <class T>
  T* as() const {
    expect(dtype_of<T>());
    return static_cast<T*>(data);
  }

  /// Reads the host element at an offset from `data`, whatever its type.
  double get(std::int64_t offset) const;
  /// Writes the host element at an offset from `data`, rounding to its type.
  void set(std::int64_t offset, double value) const;

 private:
  void expect(DType wanted) const;
};

/// As `f16[4,16,384]`.
std::string to_string(const View& view);

}  // namespace opweld

// Moving elements between types and strides on the host.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "opweld/view.hpp"

namespace opweld {

/// A cast with no undefined cases: a float outside an integer type wraps through 64 bits, and NaN
/// becomes 0.
template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, To, std::int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Evenly spaced elements, which need not be aligned.
struct Run {
  void* data;
  DType dtype;
  std::int64_t stride = 1;
};

/// Converts `count` elements.
void convert_run(const Run& to, const Run& from, std::int64_t count);

/// Copies between host views of one shape, with any types, strides and layouts.
void copy_elements(const View& to, const View& from);

/// Zero on every axis.
inline Extents first_index(Extents shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = 0;
  return shape;
}

/// Steps `index` to the next position in row-major order; false once it has wrapped around.
bool advance(Extents& index, const Extents& shape);

/// The address `offset` elements from the start of a view.
inline void* element_at(const View& view, std::int64_t offset) {
  return static_cast<std::byte*>(view.data) + offset * size_of(view.dtype);
}

}  // namespace opweld

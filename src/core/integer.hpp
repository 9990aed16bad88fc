// 64-bit arithmetic that throws instead of wrapping.
#pragma once

#include <cstdint>
#include <limits>

#include "core/text.hpp"

namespace opweld {

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("{} + {} overflows 64 bits", a, b);
  return sum;
}

inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("{} * {} overflows 64 bits", a, b);
  return product;
}

inline std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("division of {} by zero", a);
  if (b == -1) return checked_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

inline std::int64_t floor_remainder(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("division of {} by zero", a);
  if (b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

inline std::int64_t ceil_divide(std::int64_t a, std::int64_t b) {
  return floor_divide(a, b) + (floor_remainder(a, b) != 0 ? 1 : 0);
}

inline std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return checked_multiply(ceil_divide(value, multiple), multiple);
}

/// The position of `axis`, which may count from the end, among `rank` axes.
inline std::size_t axis_index(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count)
    fail("there is no axis {} in a tensor of rank {}", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

}  // namespace opweld

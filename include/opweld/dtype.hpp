// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "opweld/small_float.hpp"

namespace opweld {

/// The type of a tensor's elements. The numbers are stored in packs and engines.
enum class DType : std::int32_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  f8e4m3,
  f8e5m2
};
using enum DType;

/// The C++ type of each DType, in the same order.
using ElementTypes = std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t,
                                std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, Half,
                                BFloat16, float, double, Float8E4M3, Float8E5M2>;

/// Bytes in one element.
std::int64_t size_of(DType dtype);
/// Whether it is one of the floating-point types.
bool is_float(DType dtype);
/// Whether it is a signed or unsigned integer; bool is not.
bool is_integer(DType dtype);
/// "f32", "i64", "bool" and so on.
std::string to_string(DType dtype);
/// Reads our names, and NumPy's and PyTorch's ("float32", "bfloat16").
DType parse_dtype(std::string_view name);

/// The DType whose elements are `T`.
template <class T, std::size_t Index = 0>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, std::tuple_element_t<Index, ElementTypes>>) {
    return static_cast<DType>(Index);
  } else {
    return dtype_of<T, Index + 1>();
  }
}

/// Calls `body` with a zero of the C++ type of `dtype`: `with_type(d, []<class T>(T) { ... })`.
template <std::size_t Index = 0, class Body>
auto with_type(DType dtype, const Body& body) {
  if constexpr (Index + 1 < std::tuple_size_v<ElementTypes>) {
    if (static_cast<std::size_t>(dtype) != Index) return with_type<Index + 1>(dtype, body);
  }
  return body(std::tuple_element_t<Index, ElementTypes>{});
}

}  // namespace opweld

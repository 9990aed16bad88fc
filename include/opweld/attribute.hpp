// An operator's settings: values that are fixed when it is added to a graph or called.
#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "opweld/dtype.hpp"

namespace opweld {

/// The C++ type of a bytes attribute.
using Bytes = std::vector<std::byte>;

/// An integer, a float, a bool, a string, bytes, or an array of one element type.
struct Attribute {
  /// Which of those it is. The numbers are stored in packs and engines.
  enum class Kind : std::int32_t { scalar, array, string, bytes };

  Kind kind = Kind::scalar;
  DType dtype = i64;  ///< A scalar is i64, f64 or bool.
  std::string data;   ///< The elements, exactly as they lie in memory.

  Attribute() = default;
  /// An attribute converts from a value of any of its kinds.
  template <class T>
  requires std::is_arithmetic_v<T> Attribute(T value) : dtype(dtype_of<Widest<T>>()) {
    append(static_cast<Widest<T>>(value));
  }
  Attribute(std::string text) : kind(Kind::string), dtype(u8), data(std::move(text)) {}
  Attribute(const char* text) : Attribute(std::string(text)) {}
  Attribute(const Bytes& bytes)
      : kind(Kind::bytes),
        dtype(u8),
        data(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}
  template <class T>
  Attribute(const std::vector<T>& values) : kind(Kind::array), dtype(dtype_of<T>()) {
    for (const T value : values) append(value);
  }
  Attribute(std::initializer_list<std::int64_t> values) : Attribute(std::vector(values)) {}

  /// The same value in another type, or a scalar as an array of one. Throws if it does not fit.
  Attribute converted(Kind to_kind, DType to_dtype) const;

  /// The value as a number, `std::string`, `Bytes` or `std::vector`. Throws as `converted` does.
  template <class T>
  T as() const {
    if constexpr (std::is_arithmetic_v<T>) {
      T value;
      std::memcpy(&value, converted(Kind::scalar, dtype_of<T>()).data.data(), sizeof value);
      return value;
    } else if constexpr (std::is_same_v<T, std::string>) {
      return converted(Kind::string, u8).data;
    } else {
      const Attribute wanted = T();
      const std::string bytes = converted(wanted.kind, wanted.dtype).data;
      T values;
      for (std::size_t at = 0; at < bytes.size(); at += sizeof(typename T::value_type)) {
        typename T::value_type value;
        std::memcpy(static_cast<void*>(&value), &bytes[at], sizeof value);
        values.push_back(value);
      }
      return values;
    }
  }

  bool operator==(const Attribute&) const = default;

 private:
  template <class T>
  using Widest =
      std::conditional_t<std::is_same_v<T, bool>, bool,
                         std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;

  template <class T>
  void append(T value) {
    data.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
};

/// As `3`, `0.5`, `true`, `"gelu"` or `[1,1,2,0]`.
std::string to_string(const Attribute& attribute);

/// Attributes by name.
using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace opweld

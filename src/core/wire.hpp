// The one binary encoding of plain data: across the pack ABI, in engine files and in the cache.
//
// A struct lists its members in `static auto fields(auto& self)`. It is written as a protobuf
// message whose field numbers are the positions in that list, so members may only be appended.
// A reader leaves a missing member at its default and skips one that it does not know.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "opweld/dim.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

/// Every stored enum names its last value, so that a reader can refuse the ones beyond.
constexpr DType last_enumerator(DType) { return f8e5m2; }
constexpr Layout last_enumerator(Layout) { return Layout::cdhw32; }
constexpr Device::Kind last_enumerator(Device::Kind) { return Device::Kind::cuda; }

namespace wire {

void put_integer(std::string& out, std::uint32_t tag, std::int64_t value);
void put_real(std::string& out, std::uint32_t tag, double value);
void put_bytes(std::string& out, std::uint32_t tag, std::string_view value);

/// One field of a message. The accessors throw if it holds something else.
struct Field {
  std::uint32_t tag = 0;
  std::uint32_t type = 0;
  std::int64_t number = 0;
  std::string_view text;

  std::int64_t integer(std::int64_t min, std::int64_t max) const;
  double real() const;
  std::string_view bytes() const;
};

/// Removes the first field from `message`, which is nested `depth` deep.
Field take_field(std::string_view& message, int depth);

template <class T>
std::string encode(const T& value);
template <class T>
T decode(std::string_view message, int depth = 0);

template <class T>
constexpr bool is_list = !std::is_same_v<T, std::string> && requires(T list) {
  list.emplace_back();
};
template <class T>
constexpr bool is_stored_by_name = requires(T value) {
  stored_name(value);
};
template <class T>
constexpr bool is_optional = requires(T value) {
  value.has_value();
};

template <class T>
void put(std::string& out, std::uint32_t tag, const T& value) {
  if constexpr (is_stored_by_name<T>) {
    put_bytes(out, tag, stored_name(value));
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    put_integer(out, tag, static_cast<std::int64_t>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    put_real(out, tag, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    put_bytes(out, tag, value);
  } else if constexpr (std::is_same_v<T, Dim>) {
    if (value.is_constant()) {
      put_integer(out, tag, value.value());
    } else {
      put_bytes(out, tag, value.serialize());
    }
  } else if constexpr (std::is_same_v<T, Condition>) {
    put(out, tag, value.indicator());
  } else if constexpr (is_list<T>) {
    for (const auto& item : value) put(out, tag, item);
  } else if constexpr (is_optional<T>) {
    if (value) put(out, tag, *value);
  } else {
    put_bytes(out, tag, encode(value));
  }
}

Dim get_dim(const Field& field);

template <class T>
void get(const Field& field, T& value, int depth) {
  if constexpr (std::is_integral_v<T>) {
    static_assert(std::is_signed_v<T> || sizeof(T) < 8);
    value =
        static_cast<T>(field.integer(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  } else if constexpr (is_stored_by_name<T>) {
    read_stored_name(field.bytes(), value);
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(field.integer(0, static_cast<std::int64_t>(last_enumerator(T{}))));
  } else if constexpr (std::is_floating_point_v<T>) {
    value = static_cast<T>(field.real());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = field.bytes();
  } else if constexpr (std::is_same_v<T, Dim> || std::is_same_v<T, Condition>) {
    value = T(get_dim(field));
  } else if constexpr (is_list<T>) {
    get(field, value.emplace_back(), depth);
  } else if constexpr (is_optional<T>) {
    value = typename T::value_type{};
    get(field, *value, depth);
  } else {
    value = decode<T>(field.bytes(), depth + 1);
  }
}

/// A list that travels alone.
template <class T>
struct List {
  std::vector<T> items;
  static auto fields(auto& list) { return std::tie(list.items); }
};

template <class T>
std::string encode(const T& value) {
  std::string out;
  std::uint32_t tag = 0;
  std::apply([&](const auto&... members) { (put(out, ++tag, members), ...); }, T::fields(value));
  return out;
}

/// Throws an Error for damaged bytes.
template <class T>
T decode(std::string_view message, int depth) {
  T value;
  while (!message.empty()) {
    const Field field = take_field(message, depth);
    std::uint32_t tag = 0;
    std::apply(
        [&](auto&... members) {
          ((++tag == field.tag ? get(field, members, depth) : void()), ...);
        },
        T::fields(value));
  }
  return value;
}

}  // namespace wire
}  // namespace opweld

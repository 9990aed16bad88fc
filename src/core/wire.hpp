// The one binary encoding of plain data: across the pack ABI, in engine files and in the cache.
//
// A struct lists its members in `static auto fields(auto& self)`. It is written as a protobuf
// message whose field numbers are the positions in that list, so members may only be appended.
// A reader leaves a missing member at its default and skips one that it does not know.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "opweld/dim.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

/// Every stored enum names its last value, so that a reader can refuse the ones beyond.
constexpr DType last_enumerator(DType) { return f8e5m2; }
constexpr Layout last_enumerator(Layout) { return Layout::cdhw32; }
constexpr Device::Kind last_enumerator(Device::Kind) { return Device::Kind::cuda; }

namespace wire {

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

/// A list to be written, whose items are made one at a time.
template <class T>
struct Generated {
  std::size_t count = 0;
  std::function<T(std::size_t)> item;
};

/// Writes one message and all that is nested in it.
class Encoder {
 public:
  template <class T>
  void put_members(const T& message) {
    std::uint32_t tag = 0;
    std::apply([&](const auto&... members) { (put(++tag, members), ...); }, T::fields(message));
  }

  template <class T>
  void put(std::uint32_t tag, const T& value) {
    if constexpr (is_stored_by_name<T>) {
      put_bytes(tag, stored_name(value));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      put_integer(tag, static_cast<std::int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      put_real(tag, value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      put_bytes(tag, value);
    } else if constexpr (std::is_same_v<T, Dim>) {
      put_dim(tag, value);
    } else if constexpr (std::is_same_v<T, Condition>) {
      put_dim(tag, value.indicator());
    } else if constexpr (is_list<T>) {
      for (const auto& item : value) put(tag, item);
    } else if constexpr (is_optional<T>) {
      if (value) put(tag, *value);
    } else {
      const std::size_t start = open_message(tag);
      put_members(value);
      close_message(start);
    }
  }

  template <class T>
  void put(std::uint32_t tag, const Generated<T>& list) {
    for (std::size_t i = 0; i < list.count; ++i) put(tag, list.item(i));
  }

  std::string finish() { return std::move(out_); }

 private:
  void put_integer(std::uint32_t tag, std::int64_t value);
  void put_real(std::uint32_t tag, double value);
  void put_bytes(std::uint32_t tag, std::string_view value);
  void put_dim(std::uint32_t tag, const Dim& dim);
  /// Returns where its members start.
  std::size_t open_message(std::uint32_t tag);
  void close_message(std::size_t start);

  std::string out_;
  std::unordered_map<Dim, std::string> dims_;  ///< A model has a few, many times each.
};

/// Reads one message and all that is nested in it. Equal Dims then share their memory.
class Decoder {
 public:
  template <class T>
  void get_members(std::string_view bytes, T& message, int depth) {
    while (!bytes.empty()) {
      const Field field = take_field(bytes, depth);
      std::uint32_t tag = 0;
      std::apply(
          [&](auto&... members) {
            ((++tag == field.tag ? get(field, members, depth) : void()), ...);
          },
          T::fields(message));
    }
  }

 private:
  template <class T>
  void get(const Field& field, T& value, int depth) {
    if constexpr (std::is_integral_v<T>) {
      static_assert(std::is_signed_v<T> || sizeof(T) < 8);
      value = static_cast<T>(
          field.integer(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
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
      value = T();
      get_members(field.bytes(), value, depth + 1);
    }
  }

  Dim get_dim(const Field& field);

  std::unordered_map<std::string_view, Dim> dims_;
};

/// A list that travels alone.
template <class T>
struct List {
  std::vector<T> items;
  static auto fields(auto& list) { return std::tie(list.items); }
};

template <class T>
std::string encode(const T& message) {
  Encoder encoder;
  encoder.put_members(message);
  return encoder.finish();
}

/// Throws an Error for damaged bytes.
template <class T>
T decode(std::string_view bytes) {
  T message;
  Decoder().get_members(bytes, message, 0);
  return message;
}

}  // namespace wire
}  // namespace opweld

// A struct as a kernel's argument, with fields that are known only at each launch.
#pragma once

#include <array>

#include "opweld/tactic.hpp"

// CUDA's small floats, for a struct whose header the kernel shares.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace opweld {

/// A trivially copyable `T` that is laid out as the kernel's parameter is. opweld can check only
/// that the two have the same size, so declare the struct once, in a header that both include.
///
///     Struct<Params> p;
///     p->eps = 1e-5F;
///     p.set(p->x, x).set(p->rows.count, x.dim(0)).set(p->dims, x.shape());
template <class T>
requires std::is_trivially_copyable_v<T>
class Struct {
 public:
  /// Starts from `T()`, or from a copy of `value`.
  Struct() : value_() {}
  explicit Struct(const T& value) : value_(value) {}

  /// The fields, to assign plain values to or to name in `set`.
  T* operator->() { return &value_; }

  /// Has a field of this struct, at any depth, filled in at each launch. A pointer or a number
  /// takes what a kernel's parameter of its type does. An array takes a Shape that is no longer
  /// than it.
  template <class F>
  Struct& set(const F& field, const Argument& value) {
    using Element = typename Elements<F>::Type;
    const std::intptr_t offset = address_of(field) - address_of(value_);
    if (offset < 0 || offset + sizeof field > sizeof value_) {
      throw Error("Struct::set takes a field of the same struct, as in p.set(p->n, value)");
    }
    Argument::Field place{static_cast<int>(offset), std::is_pointer_v<Element>};
    place.dtype = dtype_in<std::remove_cv_t<std::remove_pointer_t<Element>>>();
    static_assert(std::is_pointer_v<Element> || dtype_in<Element>().has_value(),
                  "set a field that is a pointer, a number, or an array of numbers");
    if constexpr (std::is_same_v<Element, std::remove_cv_t<F>>) {
      fields_.set_field(place, value);
    } else {
      fields_.set_elements(place, sizeof(F) / sizeof(Element), value);
    }
    return *this;
  }

  /// Passes it to a kernel.
  operator Argument() const { return fields_.with_bytes_of(value_); }

 private:
  template <class F>
  struct Elements {
    using Type = std::remove_cv_t<std::remove_all_extents_t<F>>;
  };
  template <class E, std::size_t N>
  struct Elements<std::array<E, N>> : Elements<E> {};

  static std::intptr_t address_of(const auto& object) {
    return reinterpret_cast<std::intptr_t>(std::addressof(object));
  }

  template <class E, class... Names>
  static constexpr bool is_any_of = (std::is_same_v<E, Names> || ...);

  template <class E>
  static constexpr std::optional<DType> dtype_in() {
    if constexpr (std::is_enum_v<E>) {
      return dtype_in<std::underlying_type_t<E>>();
    } else if constexpr (is_any_of<E, char, long long, unsigned long long>) {
      return sizeof(E) == 1 ? i8 : std::is_signed_v<E> ? i64 : u64;
    } else if constexpr (is_any_of<E, __half, __nv_bfloat16>) {
      return std::is_same_v<E, __half> ? f16 : bf16;
    } else if constexpr (is_any_of<E, __nv_fp8_e4m3, __nv_fp8_e5m2>) {
      return std::is_same_v<E, __nv_fp8_e4m3> ? f8e4m3 : f8e5m2;
    } else if constexpr (is_element<E>(static_cast<ElementTypes*>(nullptr))) {
      return dtype_of<E>();
    } else {
      return std::nullopt;
    }
  }

  template <class E, class... Types>
  static constexpr bool is_element(std::tuple<Types...>*) {
    return is_any_of<E, Types...>;
  }

  T value_;
  Argument fields_ = Argument::record({});
};

}  // namespace opweld

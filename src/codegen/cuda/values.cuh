// How generated code converts values.

// As the host converts: NaN becomes 0, and a float outside an integer type wraps through 64 bits.
template <class To, class From>
To convert(From value) {
  constexpr u8 to = type_code<To>;
  constexpr u8 from = type_code<From>;
  constexpr auto is_small_float = [](u8 code) {
    return code >= type_code<f16> && code != type_code<f32> && code != type_code<f64>;
  };
  if constexpr (to == from) {
    return value;
  } else if constexpr (is_small_float(from)) {
    return convert<To>(float(value));
  } else if constexpr (is_small_float(to)) {
    return To(float(value));
  } else if constexpr (from >= type_code<f16> && to > type_code<bool> && to <= type_code<u64>) {
    if (value != value) return 0;
    return to == type_code<u64> ? To(u64(value)) : To(i64(value));
  } else {
    return To(value);
  }
}

// An infinity was one before it was rounded, so it is no overflow.
inline bool overflows(float value, float limit) {
  return (fabsf(value) >= limit) & (fabsf(value) != __uint_as_float(0x7f800000));
}

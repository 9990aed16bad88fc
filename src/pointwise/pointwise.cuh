// What generated pointwise kernels are made of.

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

// `N` elements that are `Step` apart; where that is 1 or -1, in one access.
template <int N, int Step, class T>
Vector<T, N> read(const T* first) {
  Vector<T, N> result;
  if constexpr (Step == 1) {
    result = load<N>(first);
  } else if constexpr (Step == -1) {
    const Vector<T, N> reversed = load<N>(first - (N - 1));
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = reversed[N - 1 - i];
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = first[i * Step];
  }
  return result;
}

template <int N, class T, class Index>
Vector<T, N> read(const T* first, Index step) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = first[i * step];
  return result;
}

template <int N, class T, class Index>
void write(T* first, Index step, const Vector<T, N>& values) {
#pragma unroll
  for (int i = 0; i < N; ++i) first[i * step] = values[i];
}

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

// Removes the innermost index from a flat one.
inline Index take(Index& rest, Index extent) {
  const Index flat = rest;
  // Unsigned division is the quicker, and neither is negative.
  rest = sizeof(Index) == 4 ? Index(u32(flat) / u32(extent)) : Index(u64(flat) / u64(extent));
  return flat - rest * extent;
}

inline Extents unravel(Index flat, int rank, const Extents& shape) {
  Extents index{};
#pragma unroll
  for (int axis = 7; axis > 0; --axis) {
    if (axis < rank) index.values[axis] = take(flat, shape[axis]);
  }
  index.values[0] = flat;
  return index;
}

inline i64 dot(const Extents& index, const Extents& strides) {
  i64 sum = 0;
#pragma unroll
  for (int axis = 0; axis < 8; ++axis) sum += index[axis] * strides[axis];
  return sum;
}

template <class T, int N>
Vector<T, N> reversed(const Vector<T, N>& vector) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = vector[N - 1 - i];
  return result;
}

// `Group` vectors, `group_step` apart, whose elements are `step` apart. `Unit` is that step if it
// is 1 or -1 and the vectors are aligned, and then each is one access; otherwise it is 0.
template <int Unit, class T, int N, int Group>
void read(Vector<T, N> (&to)[Group], const T* first, Index step, Index group_step) {
#pragma unroll
  for (int g = 0; g < Group; ++g, first += group_step) {
    if (Unit == 1) to[g] = load<N>(first);
    if (Unit == -1) to[g] = reversed(load<N>(first - (N - 1)));
#pragma unroll
    for (int i = 0; i < (Unit == 0 ? N : 0); ++i) to[g][i] = first[i * step];
  }
}

template <int Unit, class T, int N, int Group>
void write(const Vector<T, N> (&from)[Group], T* first, Index step, Index group_step) {
#pragma unroll
  for (int g = 0; g < Group; ++g, first += group_step) {
    if (Unit == 1) store(first, from[g]);
    if (Unit == -1) store(first - (N - 1), reversed(from[g]));
#pragma unroll
    for (int i = 0; i < (Unit == 0 ? N : 0); ++i) first[i * step] = from[g][i];
  }
}

// The same where the vectors' elements alternate in memory, in rising (1) or falling (-1) order.
template <int Order, class T, int N, int Group>
void read_interleaved(Vector<T, N> (&to)[Group], const T* first) {
#pragma unroll
  for (int g = 0; g < Group; ++g) {
    const Vector<T, N> part = load<N>(first + g * N - (Order < 0 ? Group - 1 : 0));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int member = (g * N + i) % Group;
      to[Order < 0 ? Group - 1 - member : member][(g * N + i) / Group] = part[i];
    }
  }
}

template <int Order, class T, int N, int Group>
void write_interleaved(const Vector<T, N> (&from)[Group], T* first) {
#pragma unroll
  for (int g = 0; g < Group; ++g) {
    Vector<T, N> part;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int member = (g * N + i) % Group;
      part[i] = from[Order < 0 ? Group - 1 - member : member][(g * N + i) / Group];
    }
    store(first + g * N - (Order < 0 ? Group - 1 : 0), part);
  }
}

// A square that is put in by columns and taken out by rows. Each run of `N` columns has its vectors
// in another order, so that neither meets a bank conflict.
template <class T, int N, int Side>
struct Tile {
  Vector<T, N> columns[Side][Side / N];

  void put(int column, int first_row, const Vector<T, N>& vector) {
    columns[column][first_row / N ^ column / N] = vector;
  }
  Vector<T, N> get(int row, int first_column) const {
    Vector<T, N> vector;
#pragma unroll
    for (int i = 0; i < N; ++i)
      vector[i] = columns[first_column + i][row / N ^ first_column / N][row % N];
    return vector;
  }
};

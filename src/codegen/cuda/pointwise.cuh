// What generated kernels are made of.

// Unsigned division is the quicker, so these are for numbers that are not negative.
inline Index natural_quotient(Index a, Index b) {
  return sizeof(Index) == 4 ? Index(u32(a) / u32(b)) : Index(u64(a) / u64(b));
}
inline Index natural_remainder(Index a, Index b) { return a - natural_quotient(a, b) * b; }

// Removes the innermost index from a flat one.
inline Index take(Index& rest, Index extent) {
  const Index index = natural_remainder(rest, extent);
  rest = natural_quotient(rest, extent);
  return index;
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

// A vector of small elements that stays in words until an element is used. If it were unpacked
// where it is loaded under a condition, each load would wait for the one before it.
template <class T, int N>
struct Packed {
  static constexpr int per_word = 4 / sizeof(T);
  Vector<u32, N / per_word> words;

  static Packed at(const T* address) {
    return {load<N / per_word>(reinterpret_cast<const u32*>(address))};
  }
  T operator[](int i) const {
    const u32 bits = words[i / per_word] >> i % per_word * 8 * sizeof(T);
    T element;
    memcpy(&element, &bits, sizeof element);
    return element;
  }
};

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

template <class T>
T from_lane_xor(T value, int mask) {
  if constexpr (sizeof(T) < 4)
    return T(__shfl_xor_sync(~0u, int(value), mask));
  else
    return __shfl_xor_sync(~0u, value, mask);
}

template <int Cluster>
void synchronize_parts() {
  if constexpr (Cluster > 1)
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  else
    __syncthreads();
}

// The same place in the shared memory of the cluster's block `rank`.
template <int Cluster, class T>
const T* in_part(const T* address, int rank) {
  if constexpr (Cluster > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(rank));
  return address;
}

// Leaves every thread of a row with that row's result. The numbers are a ThreadPlan's. The order
// of the operations is fixed, so a result is the same in every run.
template <int Groups, int Along, int Across, int Cluster, class T, int N>
void combine_threads(T (&values)[N], T identity, T (*combine)(T, T)) {
  constexpr int warps = (Along * Across + 31) / 32;
  const auto in_warp = [&](int first_mask) {
#pragma unroll
    for (int mask = first_mask; mask >= Across; mask /= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = combine(values[i], from_lane_xor(values[i], mask));
    }
  };
  in_warp(Along * Across < 32 ? Along * Across / 2 : 16);
  if constexpr (warps * Cluster > 1) {
    __shared__ T partial[N][Groups * warps][Across];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (lane < Across) partial[i][warp][lane] = values[i];
      values[i] = identity;
    }
    synchronize_parts<Cluster>();
    for (int other = lane / Across; other < warps * Cluster; other += 32 / Across) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const T* own = &partial[i][warp / warps * warps + other % warps][lane % Across];
        values[i] = combine(values[i], *in_part<Cluster>(own, other / warps));
      }
    }
    synchronize_parts<Cluster>();
    in_warp(16);
  }
}

// Raises the fault as the thread ends, so that no branch comes between its loads.
struct OverflowWatch {
  Fault* fault;
  int number;
  bool is_seen = false;

  ~OverflowWatch() {
    if (is_seen) fault->raise(0, number);
  }
};

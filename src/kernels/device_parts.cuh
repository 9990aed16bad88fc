// What several built-in kernels share. `with_device_parts` puts it before their source.

template <class Index>
Index thread_index() {
  return Index(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Of the element that is number `at` in row-major order.
template <int Rank, class Index>
i64 offset_of(Index at, const Extents& shape, const Extents& strides) {
  i64 offset = 0;
#pragma unroll
  for (int axis = Rank - 1; axis >= 0; --axis) {
    offset += i64(axis > 0 ? at % Index(shape[axis]) : at) * strides[axis];
    if (axis > 0) at /= Index(shape[axis]);
  }
  return offset;
}

// A place in [batch, channels, height, width].
struct Pixel {
  int image, channel, row, column;
};

// To the nearest value of `T`. Types of 8 bits saturate. Only i8 needs `nan`, since it holds none.
template <class T>
T rounded(float value, Fault* nan) {
  if constexpr (type_code<T> == type_code<i8>) {
    if (value != value) nan->raise(0);
    return max(min(__float2int_rn(value), 127), -128);
  }
  return T(value);
}

// Each run of `Size` values times Sylvester's matrix and `factor`. A run goes on in the next lanes.
// It adds in the order that the CPU does.
template <class Result, int Size, int N>
Vector<Result, N> rotated(float (&values)[N], float factor, Fault* nan) {
#pragma unroll
  for (int step = 1; step < Size; step *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (step >= N) {
        const float other = __shfl_xor_sync(~0u, values[i], step / N);
        values[i] = other + (threadIdx.x & step / N ? -values[i] : values[i]);
      } else if ((i & step) == 0) {
        const float difference = values[i] - values[i + step];
        values[i] += values[i + step];
        values[i + step] = difference;
      }
    }
  }
  Vector<Result, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = rounded<Result>(values[i] * factor, nan);
  return result;
}

u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Four matrices of 8 rows and 16 bytes, as fragments. Lane i gives the address of row i.
template <bool Transposed = false>
void load_matrices(u32 (&to)[4], u32 row) {
#define LDMATRIX(suffix)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
               : "r"(row)                                                                \
               : "memory")
  if constexpr (Transposed) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
#undef LDMATRIX
}

// The bits of some floats, each as the sum of two tf32. A MMA ignores a word's last 13 bits. The
// low part of an infinity is NaN.
template <int N>
struct Split {
  u32 high[N], low[N];

  Split() = default;
  explicit Split(const u32* words) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      high[i] = words[i] + 0x1000 & ~0x1fffu;
      low[i] = __float_as_uint(__uint_as_float(words[i]) - __uint_as_float(high[i]));
    }
  }
};

// What a tactic passes for a RowCount. Read it after waiting for the previous kernel. A count out
// of range is reported only when the run ends.
i64 row_count(i64 most, const void* counted) {
  return counted != nullptr ? min(*static_cast<const u32*>(counted), u32(most)) : most;
}

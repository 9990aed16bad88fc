// What several built-in kernels share. `with_device_parts` puts it before their source.

// `Activation` is -1 for none, then relu, gelu and gelu_tanh.
template <int Activation>
float activated(float x) {
  if (Activation == 0) return x < 0 ? 0 : x;
  if (Activation == 1) return x * (0.5f + 0.5f * erff(x * 0.70710678f));
  if (Activation == 2) return x * (0.5f + 0.5f * tanhf(0.79788456f * x * (1 + 0.044715f * x * x)));
  return x;
}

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

  i64 offset(const Extents& strides) const {
    return image * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3];
  }
};

// The place of the element at offset `at` in a gapless tensor.
template <bool ChannelsLast, class Index>
Pixel pixel_at(Index at, const Extents& shape) {
  const auto take = [&](int axis) {
    const int index = at % Index(shape[axis]);
    at /= Index(shape[axis]);
    return index;
  };
  Pixel pixel;
  if (ChannelsLast) pixel.channel = take(1);
  pixel.column = take(3);
  pixel.row = take(2);
  if (!ChannelsLast) pixel.channel = take(1);
  pixel.image = at;
  return pixel;
}

// Over the threads along x, which are one warp or else the whole block. All of them must call it.
template <int Threads, class Combine>
float across_row(float value, Combine combine) {
  const auto in_warp = [&](float each) {
    for (int step = 16; step > 0; step /= 2) each = combine(each, __shfl_xor_sync(~0u, each, step));
    return each;
  };
  value = in_warp(value);
  if constexpr (Threads > 32) {
    __shared__ float partial[Threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < Threads / 32; ++warp) value = combine(value, partial[warp]);
  }
  return value;
}

template <int Threads>
float row_sum(float value) {
  return across_row<Threads>(value, [](float a, float b) { return a + b; });
}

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

// What a tactic passes for a RowCount. Read it after waiting for the previous kernel. A count out
// of range is reported only when the run ends.
i64 row_count(i64 most, const void* counted) {
  return counted != nullptr ? min(*static_cast<const u32*>(counted), u32(most)) : most;
}

#if __CUDA_ARCH__ >= 800
// Two floats as a type of 16 bits or f8e4m3, in one instruction.
template <class T>
u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (type_code<T> == type_code<f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (type_code<T> == type_code<bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    u16 bytes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    pair = bytes;
  }
  return pair;
}
#endif

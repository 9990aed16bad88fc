// What precedes a kernel that is compiled from source at run time, where NVRTC may be present
// without the toolkit's headers.
#pragma once

namespace opweld {

struct f16 {
  unsigned short bits;
  f16() = default;
  explicit f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct bf16 {
  unsigned short bits;
  bf16() = default;
  explicit bf16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  operator float() const { return __uint_as_float(unsigned{bits} << 16); }
};

// Rounds to nearest even and saturates. Only sm_89 and later have instructions for it.
template <int Mantissa, int Bias, unsigned Largest>
struct Float8 {
  unsigned char bits;
  Float8() = default;
  explicit Float8(float value) {
#if __CUDA_ARCH__ >= 890
    unsigned short pair;
    if (Mantissa == 3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    if (Mantissa == 2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    bits = pair;
#else
    const float magnitude = fminf(fabsf(value), decode(Largest));
    const int exponent = max(int(__float_as_uint(magnitude) >> 23) - 127, 1 - Bias);
    const int steps = __float2int_rn(ldexpf(magnitude, Mantissa - exponent));
    const unsigned code = value != value ? 0x7f : ((exponent + Bias - 1) << Mantissa) + steps;
    bits = code | (__float_as_uint(value) >> 24 & 0x80);
#endif
  }
  operator float() const {
#if __CUDA_ARCH__ >= 890
    const unsigned short own = bits;
    unsigned pair;
    if (Mantissa == 3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(own));
    if (Mantissa == 2) asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"(own));
    f16 low;
    low.bits = pair;
    return low;
#else
    const unsigned code = bits & 0x7f;
    const unsigned special = Mantissa == 2 && code == Largest + 1 ? 0x7f800000 : 0x7fc00000;
    const float magnitude = code > Largest ? __uint_as_float(special) : decode(code);
    return bits & 0x80 ? -magnitude : magnitude;
#endif
  }
  static float decode(unsigned code) {
    return __uint_as_float(code << (23 - Mantissa)) * __uint_as_float((254u - Bias) << 23);
  }
};

using f8e4m3 = Float8<3, 7, 0x7e>;
using f8e5m2 = Float8<2, 15, 0x7b>;

// `N` elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
  T& operator[](int i) { return lanes[i]; }
  const T& operator[](int i) const { return lanes[i]; }
};

// Moved as words: left to itself, the compiler splits a vector of small elements.
template <int Bytes>
struct alignas(Bytes < 16 ? Bytes : 16) Words {
  unsigned words[Bytes / 4];
};

template <int N, class T>
Vector<T, N> load(const T* from) {
  if constexpr (sizeof(T) * N < 4) {
    return *reinterpret_cast<const Vector<T, N>*>(from);
  } else {
    const auto words = *reinterpret_cast<const Words<sizeof(T) * N>*>(from);
    Vector<T, N> vector;
    memcpy(&vector, &words, sizeof vector);
    return vector;
  }
}

template <int N, class T>
void store(T* to, const Vector<T, N>& vector) {
  if constexpr (sizeof(T) * N < 4) {
    *reinterpret_cast<Vector<T, N>*>(to) = vector;
  } else {
    Words<sizeof(T) * N> words;
    memcpy(&words, &vector, sizeof vector);
    *reinterpret_cast<Words<sizeof(T) * N>*>(to) = words;
  }
}

// Over each group of `Lanes` neighbouring lanes; every lane of the warp must call it.
template <int Lanes = 32>
float lane_sum(float value) {
  for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

template <int Lanes = 32>
float lane_max(float value) {
  for (int step = Lanes / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
  }
  return value;
}

inline float infinity() { return __uint_as_float(0x7f800000); }

}  // namespace opweld

#include "opweld/types.cuh"

using namespace opweld;

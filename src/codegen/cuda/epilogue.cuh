// What a generated epilogue is made of.

// These add to quick.cuh. They are less exact, but a GEMM's tensor cores wait for its epilogue.
namespace for_16_bits {

inline float quick_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Either GELU is x times a sigmoid of an odd polynomial.
inline float gelu(float x) {
  const float square = fminf(x * x, 50);
  return 0.5f * x * quick_tanh(x * (0.797508f + square * (0.0370056f - 0.000351519f * square))) +
         0.5f * x;
}
inline float gelu_tanh(float x) {
  return 0.5f * x * quick_tanh(x * (0.79788456f + 0.0356774f * fminf(x * x, 50))) + 0.5f * x;
}

}  // namespace for_16_bits

namespace for_8_bits {

using for_16_bits::exponential;
using for_16_bits::gelu;
using for_16_bits::gelu_tanh;
using for_16_bits::sigmoid;

// The divisor is usually a scale, whose reciprocal then serves a whole run.
inline float divide(float a, float b) { return a * for_16_bits::divide(1, b); }

}  // namespace for_8_bits

// Of numbers that are not negative. 32 bits divide far faster.
inline i64 quotient(i64 a, i64 b) { return (a | b) >> 32 == 0 ? u32(a) / u32(b) : a / b; }
inline i64 remainder(i64 a, i64 b) { return a - quotient(a, b) * b; }

inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A run of an operand as it was loaded. The compiler would take its bytes apart one by one.
template <class T, int N>
struct Packed {
  static constexpr bool has_words = sizeof(T) == 1 && N % 4 == 0;

  Vector<u32, (sizeof(T) * N + 3) / 4> words;

  static Packed at(const T* from) {
    if constexpr (has_words) return {load<N / 4>(reinterpret_cast<const u32*>(from))};
    const Vector<T, N> run = load<N>(from);
    Packed packed{};
    memcpy(&packed, &run, sizeof run);
    return packed;
  }

  auto unpacked() const {
    if constexpr (has_words && type_code<T> == type_code<f8e4m3> && __CUDA_ARCH__ >= 890) {
      Vector<f16, N> halves;
      for (int i = 0; i < N; i += 2) {
        u32 pair;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(words[i / 4] >> i % 4 * 8)));
        memcpy(&halves[i], &pair, sizeof pair);
      }
      return halves;
    } else {
      Vector<T, N> run;
      memcpy(&run, &words, sizeof run);
      return run;
    }
  }
};

template <class Result, class Held, int N>
void store_run(Result* to, const Held (&values)[N]) {
  Vector<Result, N> results;
#if __CUDA_ARCH__ >= 800
  if constexpr (type_code<Held> == type_code<float> && N % 2 == 0 && can_pack_pairs<Result>) {
    for (int i = 0; i < N; i += 2) {
      const u32 pair = pack_pair<Result>(values[i], values[i + 1]);
      memcpy(&results[i], &pair, 2 * sizeof(Result));
    }
    return store(to, results);
  }
#endif
  for (int i = 0; i < N; ++i) results[i] = convert<Result>(values[i]);
  store(to, results);
}

// Floats are steps here, which are rounded and saturated.
template <int N>
void store_run(i8* to, const float (&values)[N]) {
  Vector<i8, N> results;
#if __CUDA_ARCH__ >= 750
  if constexpr (N % 4 == 0) {
    for (int i = 0; i < N; i += 4) {
      u32 four = 0;
      for (int j = i + 2; j >= i; j -= 2) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
            : "+r"(four)
            : "r"(__float2int_rn(values[j + 1])), "r"(__float2int_rn(values[j])));
      }
      memcpy(&results[i], &four, 4);
    }
    return store(to, results);
  }
#endif
  for (int i = 0; i < N; ++i) results[i] = max(min(__float2int_rn(values[i]), 127), -128);
  store(to, results);
}

// False if f16 holds none of them as an infinity. The stores have just packed the same pairs, and a
// sum of their products stays finite unless one is infinite, or several are large.
template <int N>
bool may_round_to_infinity(const float (&values)[N]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (N % 4 == 0) {
    u32 sums = 0;
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      asm("fma.rn.f16x2 %0, %1, %2, %0;"
          : "+r"(sums)
          : "r"(pack_pair<f16>(values[i], values[i + 1])),
            "r"(pack_pair<f16>(values[i + 2], values[i + 3])));
    }
    return ((sums & 0x7c007c00) + 0x04000400 & 0x80008000) != 0;
  }
#endif
  return true;
}

// The second, exact look is seldom needed.
template <int N>
void raise_on_overflow(const float (&stored)[N], Fault* fault, int number) {
  if (__builtin_expect(!may_round_to_infinity(stored), true)) return;
  bool is_seen = false;
#pragma unroll
  for (int i = 0; i < N; ++i) is_seen |= overflows(stored[i], 65520);
  if (is_seen) fault->raise(0, number);
}

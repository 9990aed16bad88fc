// Rounding two floats at once. A source may get this file twice.
#ifndef OPWELD_PAIRS
#define OPWELD_PAIRS

template <class T>
constexpr bool can_pack_pairs = type_code<T> == type_code<f16> || type_code<T> == type_code<bf16> ||
                                (type_code<T> == type_code<f8e4m3> && __CUDA_ARCH__ >= 890);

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

#endif

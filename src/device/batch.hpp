// Vectors of floats, for a file that is compiled once for each VectorWidth.
#pragma once

#include <string.h>

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "device/cpu.hpp"

namespace opweld {
namespace {

constexpr VectorWidth compiled_width = VectorWidth::OPWELD_VECTOR_WIDTH;

using Batch = xsimd::batch<float>;
constexpr auto lanes = static_cast<std::int64_t>(Batch::size);

// Not std::min, of which the linker might keep another width's copy.
inline std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

#if defined(__AVX512F__)
inline __mmask16 first_lanes(std::int64_t count) { return count > 0 ? (1U << count) - 1 : 0; }
#elif defined(__AVX2__)
inline __m256i first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count > 0 ? static_cast<int>(count) : 0),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// The first `count` floats, if that is less than a batch; the other lanes are `padding`.
inline Batch load(const float* from, std::int64_t count, float padding = 0) {
  if (count >= lanes) return Batch::load_unaligned(from);
#if defined(__AVX512F__)
  return _mm512_mask_loadu_ps(Batch(padding), first_lanes(count), from);
#elif defined(__AVX2__)
  return _mm256_blendv_ps(Batch(padding), _mm256_maskload_ps(from, first_lanes(count)),
                          _mm256_castsi256_ps(first_lanes(count)));
#else
  float staged[lanes];
  for (float& lane : staged) lane = padding;
  if (count > 0) memcpy(staged, from, count * sizeof(float));
  return Batch::load_unaligned(staged);
#endif
}

inline void store(float* to, std::int64_t count, const Batch& batch) {
  if (count >= lanes) return batch.store_unaligned(to);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, first_lanes(count), batch);
#else
  float staged[lanes];
  batch.store_unaligned(staged);
  memcpy(to, staged, count * sizeof(float));
#endif
}

// The highest power's coefficient comes first.
template <int Count>
Batch polynomial(const Batch& x, const float (&coefficients)[Count]) {
  Batch sum(coefficients[0]);
  for (int i = 1; i < Count; ++i) sum = xsimd::fma(sum, x, Batch(coefficients[i]));
  return sum;
}

// exp(x) for x <= 0, to an ulp or so. Below e^-80 it gives 0, since products with less would soon
// be subnormal, which is slow.
inline Batch decay(const Batch& x) {
  // Adding this leaves a whole number, with the exponent's bias, in the lowest bits.
  const Batch magic(0x1.8p23F + 127);
  const Batch shifted = xsimd::fma(x, Batch(1.44269504F), magic);
  const Batch whole = shifted - magic;
  const Batch rest =
      xsimd::fma(whole, Batch(2.12194440e-4F), xsimd::fma(whole, Batch(-0.693359375F), x));
  const Batch power = polynomial(
      rest, {0.0013814602F, 0.00836871521F, 0.0416683879F, 0.166665206F, 0.499999934F, 1, 1});
  const Batch scale =
      xsimd::bitwise_cast<Batch>(xsimd::bitwise_cast<xsimd::batch<std::int32_t>>(shifted) << 23);
  return xsimd::select(x < Batch(-80), Batch(0), power * scale);
}

}  // namespace
}  // namespace opweld

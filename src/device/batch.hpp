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

// The first `count` floats, if that is less than a batch; the other lanes are `padding`.
inline Batch load(const float* from, std::int64_t count, float padding = 0) {
  if (count >= lanes) return Batch::load_unaligned(from);
  float staged[lanes];
  for (std::int64_t i = 0; i < lanes; ++i) staged[i] = i < count ? from[i] : padding;
  return Batch::load_unaligned(staged);
}

inline void store(float* to, std::int64_t count, const Batch& batch) {
  if (count >= lanes) return batch.store_unaligned(to);
  float staged[lanes];
  batch.store_unaligned(staged);
  memcpy(to, staged, count * sizeof(float));
}

}  // namespace
}  // namespace opweld

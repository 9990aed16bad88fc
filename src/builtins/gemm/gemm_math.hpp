// Vectorised products of matrices whose rows both run along the depth.
#pragma once

#include <cstdint>

#include "device/cpu.hpp"

namespace opweld {

/// c += a @ b^T. The extents and strides count words of 32 bits.
struct RowProduct {
  /// What a word of `a` and of `b` holds. The sums of integers are i32.
  enum class Words {
    floats,
    pairs,  ///< Two i16.
    quads,  ///< Four u8 in `a`, and four i8 in `b`. It needs `multiplies_bytes()`.
  };

  static constexpr std::int64_t most_rows = 128;
  static constexpr std::int64_t most_depth = 512;
  /// Room for that much of `a`, which stays in the second-level cache.
  struct alignas(64) Scratch {
    float words[most_rows * most_depth];
  };

  Words words;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const void* a;
  std::int64_t a_stride;
  const void* b;
  std::int64_t b_stride;
  void* c;
  std::int64_t c_stride;
};

template <VectorWidth Width>
void multiply_rows(const RowProduct& product, RowProduct::Scratch& scratch);

}  // namespace opweld

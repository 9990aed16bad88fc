// Vectorised attention for a few queries of one head.
#pragma once

#include <cstdint>

#include "device/cpu.hpp"

namespace opweld {

struct QueryBlock {
  static constexpr std::int64_t most_queries = 64;

  struct Rows {
    float* data = nullptr;
    std::int64_t stride = 0;
  };

  /// Memory for one element of the size.
  struct alignas(64) Scratch {
    float numbers[3 * most_queries];
  };
  /// How many more of those than the size it needs.
  static constexpr std::int64_t spare_scratch = 2;

  Rows q;
  Rows k;
  Rows v;
  Rows y;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t size;
  float scale;
  /// What is added to every score of each key. Minus infinity hides the key.
  const float* key_bias;
  Rows bias;  ///< The same for each query and key, if it has data.
  /// The last key that the first query sees. Each later query sees one more.
  std::int64_t last_seen;
  Scratch* scratch;
};

template <VectorWidth Width>
void attend_block(const QueryBlock& block);

}  // namespace opweld

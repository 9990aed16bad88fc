// The kernel that `attention` and `packed_attention` share.
#pragma once

#include <array>

#include "opweld/tactic.hpp"

namespace opweld {

/// Of the tactic's q, k, v and y.
struct TensorCoreAttention {
  /// Theirs, for the batch, head and position axes.
  std::array<Shape, 4> strides;
  Dim batch;
  Dim heads;
  Dim queries;
  Dim keys;
  std::optional<TensorDesc> mask;
  std::optional<TensorDesc> bias;
  std::optional<TensorDesc> places;

  void launch(Tactic& t, int block_queries, int block_keys) const;
};

}  // namespace opweld

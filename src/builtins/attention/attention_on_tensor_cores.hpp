// The kernel that all attentions share.
#pragma once

#include <array>

#include "opweld/tactic.hpp"

namespace opweld {

/// What y is multiplied by: if it has 8 bits, the inverse of the attribute `output_scale`.
template <class Source>
double attention_factor(const Source& source, DType y) {
  return size_of(y) == 1 ? 1 / source.template attr<double>("output_scale") : 1;
}

/// How many heads of q share one of k and v.
inline Dim heads_in_group(const Arguments& arguments) {
  const Dim heads = arguments.input("q").dim(1);
  const Dim shared = arguments.input("k").dim(1);
  return identical(heads, shared) ? 1 : heads / max(shared, 1);
}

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

// The loops that a pointwise body runs: its tensors' axes, broadcast, reordered and merged.
#pragma once

#include "op/resolved.hpp"

namespace opweld {

/// NumPy's rule. An extent broadcasts only if it is the constant 1; others must be equal.
Shape broadcast_shape(Signature& signature);

struct Iteration {
  struct Tensor {
    int position;  ///< Among the operands.
    DType dtype;
    Shape strides;
  };

  /// At least one axis. The first output moves least along the last.
  Shape shape;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  /// The inputs, then the outputs.
  std::vector<Tensor> tensors() const;
  /// The index in `inputs` of the operand at `position`.
  std::size_t input_index(std::int64_t position) const;
};

/// Takes every tensor of a pointwise tactic with the strides that it has.
Iteration plan_iteration(Tactic& tactic);

/// The axes from outermost to innermost, by the size of these strides.
std::vector<int> axis_order(const Shape& strides);

}  // namespace opweld

// The loops that a pointwise body runs: its tensors' axes, broadcast, reordered and merged.
#pragma once

#include "operator/resolved.hpp"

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
  std::vector<Tensor> inputs;  ///< One for each input instruction of the formula, in order.
  std::vector<Tensor> outputs;

  /// The inputs, then the outputs.
  std::vector<Tensor> tensors() const;
};

/// Takes every tensor of a pointwise tactic with the strides that it has.
Iteration plan_iteration(Tactic& tactic);

}  // namespace opweld

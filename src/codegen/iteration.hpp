// The loops of a formula that maps elements, and whose tensors all move by fixed strides.
#pragma once

#include "codegen/loop_nest.hpp"

namespace opweld {

struct Iteration {
  struct Tensor {
    int position;  ///< Among the operands.
    DType dtype;
    Shape strides;
    Dim offset;
  };

  /// At least one axis. The first output moves least along the last.
  Shape shape;
  std::vector<Tensor> inputs;  ///< One for each `input` or `load` of the formula, in order.
  std::vector<Tensor> outputs;

  /// The inputs, then the outputs.
  std::vector<Tensor> tensors() const;
};

/// For a formula that has been through `with_offsets`; nothing if it is not of this kind.
std::optional<Iteration> affine_iteration(const Formula& formula, const FormulaOperands& tensors);

/// The same for any formula.
std::optional<Iteration> plan_iteration(const Formula& formula, const FormulaOperands& tensors);

}  // namespace opweld

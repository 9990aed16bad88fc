// The inside of a Scalar, and its conversion to a Formula.
#pragma once

#include "op/formula.hpp"
#include "opweld/pointwise.hpp"

namespace opweld {

struct ScalarNode {
  /// Within one sort of number (bool, integer, float), only the strongest decides a result's type.
  enum class Strength { number, rank_zero, tensor };

  Instruction instruction;  ///< Its operands are `operands`.
  std::vector<Scalar> operands;
  DType dtype = f32;
  Strength strength = Strength::tensor;
  int depth = 1;

  static const ScalarNode& of(const Scalar& scalar) { return *scalar.node_; }
  static Scalar make(ScalarNode node);
  /// The element of the input at `position`.
  static Scalar input(int position, DType dtype, bool has_axes);
  /// A "constant" or a "scalar".
  static Scalar number(std::string name, const Attribute& value);
};

/// The type in which values of `dtype` are held and computed.
inline DType compute_type(DType dtype) { return is_float(dtype) && dtype != f64 ? f32 : dtype; }

/// PyTorch's `result_type`.
DType promoted_type(const std::vector<Scalar>& scalars);

/// Each distinct value once, in an order in which they can be computed.
Formula to_formula(const std::vector<Scalar>& results);

}  // namespace opweld

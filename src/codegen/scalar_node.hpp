// The inside of a Scalar, and its conversion to a Formula.
#pragma once

#include "operator/resolved.hpp"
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
  /// The attribute at `position`, which is an i64 or an f64.
  static Scalar attribute(std::size_t position, DType dtype);
};

/// The type in which values of `dtype` are held and computed.
inline DType compute_type(DType dtype) { return is_float(dtype) && dtype != f64 ? f32 : dtype; }

/// PyTorch's `result_type`.
DType promoted_type(const std::vector<Scalar>& scalars);

/// `x` as an operand of an operation on `dtype`. A number is not rounded to a small float.
Scalar as_operand(const Scalar& x, DType dtype);

/// `x`, an f32 that is about to be quantised. If it is NaN, the run ends in an error.
Scalar refuse_nan(const Scalar& x);

inline constexpr const char* nan_refusal = "it met a NaN, which cannot be quantised to i8";

Scalar is_nan(const Scalar& x);

/// An i64 of 32 bits that sorts as the f32 `x` does, with NaN last.
Scalar ordered_bits(const Scalar& x);

/// The constant that a reduction starts from.
Instruction identity_of(const Instruction& reduction);

/// Whether PyTorch would store one type in the other: never a float in an integer, or either in a
/// bool.
bool casts_safely(DType from, DType to);

/// A "constant" as the bits of an i64 or an f64.
std::int64_t constant_bits(const Instruction& constant);

/// The same for each "scalar" of a formula, in order.
Shape scalar_bits(const Formula& formula, const Request& request);

/// With the request's values as constants in their place.
Formula with_constants(Formula formula, const Request& request);

/// Each distinct value once, in an order in which they can be computed.
Formula to_formula(const std::vector<Scalar>& results);

}  // namespace opweld

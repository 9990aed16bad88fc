// Operators that are formulas with reductions, or with indices of their own.
#pragma once

#include "opweld/pointwise.hpp"

namespace opweld {

struct IndicesState;

/// Reductions over a row: the last axis in `rowwise`, and the reduced axes of `Indices`. Sums and
/// products of integers and bools are i64. A NaN passes through all of them.
Scalar row_sum(const Scalar& x);
Scalar row_product(const Scalar& x);
Scalar row_mean(const Scalar& x);
Scalar row_max(const Scalar& x);
Scalar row_min(const Scalar& x);

/// The number of elements in a row, and this element's index among them, as i64.
Scalar row_length();
Scalar row_position();

/// As `pointwise`, for a formula that reduces along the last axis. A result that is the same for a
/// whole row, such as `row_sum(x)`, has a last axis of 1.
template <class Function>
Declaration rowwise(Declaration declaration, Function formula) {
  return pointwise(declaration.trait(Trait::rowwise), formula);
}

/// A number or a condition that is made of indices and extents, as an i64 or a bool.
Scalar value_of(const Dim& number);
Scalar value_of(const Condition& condition);

/// What the function of `Declaration::formula` reads and writes. An index is a Dim, so it has a
/// Dim's arithmetic.
class Indices : public Arguments {
 public:
  /// The shape that the `shapes` function gave an output.
  const Shape& output_shape(std::string_view name) const;

  /// Declares a loop for each extent, and returns the loops' indices. `row_sum` and the like reduce
  /// over the loops in `reduced_axes`. Call it once, before any load or store.
  Shape over(const Shape& extents, std::vector<int> reduced_axes = {});

  /// The element of an input at an index, which must lie inside it. Where `when` does not hold,
  /// nothing is read and the value is 0.
  Scalar load(std::string_view input, const Shape& index, const Condition& when = true,
              std::size_t tensor = 0);

  /// Turns an integer from the data into an index for `load`. If it is outside `0..extent-1`, the
  /// run fails with `message`, which has the integer in place of `{}`.
  Dim checked(const Scalar& value, const Dim& extent, std::string message);

  /// Writes the element of an output at an index. The loops must reach each element once.
  void store(std::string_view output, const Shape& index, const Scalar& value);

 private:
  friend struct Internals;
  explicit Indices(IndicesState& state);

  IndicesState& state_;
};

}  // namespace opweld

// Applying a formula to an operator's result before it is stored.
#pragma once

#include "opweld/pointwise.hpp"

namespace opweld {

/// What an engine has asked a tactic to do to the operator's first output: the pointwise formulas
/// that followed it in the graph, as one. In a direct call it only stores the values.
///
/// The operator needs `Trait::absorbs_epilogue`, and must compute that output as floats. Where
/// there is a formula, a tactic that makes no Epilogue is not offered.
///
/// The output counts as a matrix. One axis has its columns, and the others, in order, its rows.
/// It is stored densely with the columns innermost, in the type that `Tactic::output` gives.
class Epilogue {
 public:
  struct State;

  /// `first`, if it is given, is applied before the engine's formula.
  explicit Epilogue(Tactic& tactic, int column_axis = -1,
                    const std::function<Scalar(const Scalar&)>& first = {});

  /// Whether the operator makes twice the output's columns, as for a gated unit. Column c of the
  /// output then follows from the operator's columns c and c + columns, which is its `pair`.
  bool is_paired() const;

  /// On the CPU: stores `count` neighbours of a row, or of whole rows. `values` may be where they
  /// are to be stored.
  void store(const Call& call, std::int64_t row, std::int64_t column, std::int64_t count,
             const float* values, const float* pairs = nullptr) const;

  /// CUDA C++ that defines `struct Epilogue`, for the start of a kernel's source. The kernel takes
  /// one as a parameter, and calls
  ///
  ///     template <int N> void store(i64 row, int column, const float* values, const float* pairs)
  ///     const;
  ///
  /// for N neighbours. N must divide `lanes`, `column` and the number of columns. This adds the
  /// guards for accesses of `lanes` elements.
  std::string source(Tactic& tactic, int lanes) const;
  /// The argument for that parameter.
  Argument argument() const;

  /// For opweld's own use.
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace opweld

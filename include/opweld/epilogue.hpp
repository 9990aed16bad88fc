// Applying a formula to an operator's result before it is stored.
#pragma once

#include "opweld/pointwise.hpp"

namespace opweld {

struct EpilogueState;

/// The pointwise work that an engine has fused into an operator: all the formulas that followed its
/// first output in the graph. A tactic stores that output through the Epilogue, which applies them.
/// In a direct call there are none, and it only stores the values.
///
/// The operator needs `Trait::absorbs_epilogue`, and must compute that output as floats. Once a
/// formula is fused, only the tactics that create an Epilogue are used.
///
/// The output counts as a matrix. One axis has its columns, and the others, in order, its rows.
/// It is stored densely with the columns innermost, in the type that `Tactic::output` gives.
class Epilogue {
 public:
  /// Create one in a tactic's function. `first` is the operator's own activation, if it has one,
  /// and is applied before the fused formulas.
  explicit Epilogue(Tactic& tactic, int column_axis = -1,
                    const std::function<Scalar(const Scalar&)>& first = {});

  /// Whether the operator makes twice the output's columns, as for a gated unit. Column c of the
  /// output then follows from the operator's columns c and c + columns, which is its `pair`.
  bool is_paired() const;

  /// On the CPU: applies the formulas to `count` consecutive elements, which are part of one row or
  /// several whole rows, and stores them. `values` may point to the output itself.
  void store(const Call& call, std::int64_t row, std::int64_t column, std::int64_t count,
             const float* values, const float* pairs = nullptr) const;

  /// CUDA C++ that defines `struct Epilogue`, for the start of a kernel's source. The kernel takes
  /// one as a parameter, and calls
  ///
  ///     template <int N>
  ///     void store(i64 row, int column, const float* values, const float* pairs) const;
  ///
  /// for N consecutive columns. N must divide `lanes`, `column` and the number of columns. This
  /// adds the guards for accesses of `lanes` elements.
  std::string source(Tactic& tactic, int lanes) const;
  /// The argument for that parameter.
  Argument argument() const;

 private:
  friend struct Internals;
  std::shared_ptr<const EpilogueState> state_;
};

}  // namespace opweld

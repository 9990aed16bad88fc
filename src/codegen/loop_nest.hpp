// A formula laid over memory: the form from which both devices' loops are made.
#pragma once

#include "operator/builders.hpp"

namespace opweld {

/// Takes a tactic's inputs with the strides that they have, and chooses its outputs' strides.
///
/// An output takes the strides of its destination, if it has one that can be written quickly.
/// Otherwise its axes are stored in the order of the largest input's.
void arrange_operands(Tactic& tactic, const Formula& formula);

/// The operands of a formula.
struct FormulaOperands {
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;

  static FormulaOperands of(const Tactic& tactic);
};

/// With one offset in place of each index. A loop whose index is divided by a constant becomes two,
/// so that as many offsets as can be move by fixed strides.
Formula with_offsets(Formula formula, const FormulaOperands& tensors);

/// The value of a Dim at the shapes that are tuned for, with every index at 0.
using TypicalValue = std::function<std::int64_t(const Dim&)>;
TypicalValue typical_values(const Tactic& tactic);

struct LoopNest {
  /// It has offsets for indices. Its kept loops come first, and its reduced ones last. Each set
  /// goes from the longest stride to the shortest, with the loops that act as one merged.
  Formula formula;
  std::size_t kept = 0;
  /// Whether neighbours in memory lie along the last kept loop, rather than the last reduced one.
  bool runs_across_rows = true;
  /// Whether neighbouring rows lie side by side, with at most one vector of each in a run.
  bool has_interleaved_rows = false;

  LoopNest(const Formula& source, const FormulaOperands& tensors, const TypicalValue& typical);

  const Shape& extents() const { return formula.loops->extents; }
  Dim rows() const;
  Dim row_size() const;
  const Dim& offset_of_result(std::size_t result) const {
    return formula.loops->destinations[result].index[0];
  }
  bool is_stored_per_row(std::size_t result) const;

  /// The reductions, in groups that each need only those before.
  std::vector<std::vector<int>> passes() const;
};

}  // namespace opweld

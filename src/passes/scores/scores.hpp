// What an attention does to its scores, as a formula on graph values: the form in which rules work
// on it.
#pragma once

#include "passes/formula_node.hpp"

namespace opweld {

struct Scores {
  /// Its loops are the batch, the heads, the queries and the keys. Its `input` is the scaled
  /// product.
  FormulaNode form;
  Condition seen = true;
  /// A value whose elements are a padding mask's, in its order; or -1.
  int mask = -1;

  /// Those of an `attention` or a `fused_attention`, with its bias and `causal`.
  static Scores of(const GraphData& graph, const GraphData::Node& attention);

  const Shape& extents() const { return form.loops().extents; }
  /// The formula with other instructions, whose loads have the same numbers.
  void set_formula(Formula formula);

  /// Replaces the attention by a `fused_attention` that has these.
  void install(Editor& editor, GraphData::Node& attention) const;
};

/// Turns whatever follows from positions and constants into indices, and leaves out the rounding
/// between the steps.
void simplify_indices(const GraphData& graph, Scores& scores);

/// Moves what hides keys out of the formula, into `seen` and `mask`.
void separate_masks(const GraphData& graph, Scores& scores);

}  // namespace opweld

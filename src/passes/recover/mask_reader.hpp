// Working out an attention's bias as a function of its indices, from the formulas that make it.
#pragma once

#include "passes/formula_node.hpp"
#include "passes/recover/cells.hpp"

namespace opweld {

/// The bias may read one element of the padding mask: an integer input, its cast to bool, or a bool
/// tensor that is not a formula.
class MaskReader {
 public:
  /// That element is taken to be `mask_element`.
  MaskReader(const Editor& editor, int mask_element)
      : editor_(editor), mask_element_(mask_element) {}

  /// Nothing if it is anything more intricate.
  std::optional<TwoValued> floats_at(int value, const Shape& index);

  /// The mask that was read, or -1, and the element's place in its row-major order.
  int mask = -1;
  Dim mask_place;

 private:
  MaybeCell element(int value, const Shape& index);
  MaybeCell result_of(const FormulaNode& node, const Instruction& step,
                      const std::vector<MaybeCell>& earlier);

  const Editor& editor_;
  int mask_element_;
  int nodes_left_ = 200;
};

}  // namespace opweld

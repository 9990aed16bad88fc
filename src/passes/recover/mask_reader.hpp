// Working out an attention's bias as a function of its indices, from the formulas that make it.
#pragma once

#include <variant>
#include "passes/formula_node.hpp"

namespace opweld {

/// An element of a float tensor that has at most two values.
struct TwoValued {
  Condition is_first = true;
  double first = 0;
  double second = 0;
};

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
  using Cell = std::optional<std::variant<Dim, TwoValued>>;

  Cell element(int value, const Shape& index);
  Cell constant_element(int value, const Shape& index) const;
  Cell result_of(const FormulaNode& node, const Instruction& step,
                 const std::vector<Cell>& earlier);

  const Editor& editor_;
  int mask_element_;
  int nodes_left_ = 200;
};

}  // namespace opweld

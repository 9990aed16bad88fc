// Reading what a graph computes, through the ways in which exporters spell it.
#pragma once

#include "graph/constants.hpp"
#include "graph/editor.hpp"

namespace opweld {

/// A key with a bias this low gets a softmax weight of zero, as long as some other key has no bias.
inline constexpr double hiding_bias = -1e4;

/// The node that makes a value, if it is one of these built-ins.
inline const GraphData::Node* made_by(const Editor& editor, int value, std::string_view builtins) {
  const GraphData::Node* node = editor.source(value);
  return node != nullptr && node->is(builtins) ? node : nullptr;
}

/// A value and a constant number that a node combines.
struct WithNumber {
  int value;
  double number;
};

/// For a node of `builtin`, whose second operand is the number, or either if it commutes. The
/// number must not add an axis.
inline std::optional<WithNumber> with_number(const Editor& editor, int value,
                                             std::string_view builtin) {
  const GraphData::Node* node = made_by(editor, value, builtin);
  for (const int side : {1, 0}) {
    if (node == nullptr || (side == 0 && !node->is("add|multiply|maximum"))) break;
    const std::optional<double> number = lone_number(editor.value(node->inputs[side]));
    const int other = node->inputs[1 - side];
    if (number && identical(editor.operand(other).shape, editor.operand(value).shape))
      return WithNumber{other, *number};
  }
  return std::nullopt;
}

/// The same for a multiplication or a division, as a factor.
inline std::optional<WithNumber> scaled_from(const Editor& editor, int value) {
  if (const std::optional<WithNumber> quotient = with_number(editor, value, "divide"))
    return WithNumber{quotient->value, 1 / quotient->number};
  return with_number(editor, value, "multiply");
}

}  // namespace opweld

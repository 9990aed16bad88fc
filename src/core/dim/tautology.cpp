#include "core/dim/tautology.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"

namespace opweld {
namespace {

bool is_indicator(const Dim& dim) { return dim.min() >= 0 && dim.max() <= 1; }

// A condition is made of `!a`, which is `1 - a`, and `a && b`, which is `min(a, b)`. Any other part
// is a comparison. Each gets a place in `comparisons`, and that bit of `outcomes` is its value.
bool holds_with(const Dim& indicator, std::size_t outcomes, std::vector<Dim>& comparisons) {
  const DimNode* node = DimNode::of(indicator);
  if (node == nullptr) return indicator.value() != 0;
  const auto operand = [&](std::size_t i) {
    return holds_with(node->operands[i], outcomes, comparisons);
  };
  if (node->kind == DimNode::Kind::min && std::ranges::all_of(node->operands, is_indicator))
    return operand(0) && operand(1);
  if (node->kind == DimNode::Kind::sum && node->constant == 1 && node->operands.size() == 1 &&
      node->coefficients[0] == -1)
    return !operand(0);
  auto known = std::ranges::find_if(comparisons,
                                    [&](const Dim& each) { return identical(each, indicator); });
  if (known == comparisons.end()) known = comparisons.insert(known, indicator);
  const auto bit = known - comparisons.begin();
  return bit < 64 && (outcomes >> bit) % 2 == 1;
}

}  // namespace

bool is_tautology(const Condition& condition) {
  constexpr std::size_t most_comparisons = 8;
  std::vector<Dim> comparisons;
  for (std::size_t outcomes = 0; outcomes < 1U << comparisons.size(); ++outcomes) {
    if (!holds_with(condition.indicator(), outcomes, comparisons) ||
        comparisons.size() > most_comparisons)
      return false;
  }
  return true;
}

}  // namespace opweld

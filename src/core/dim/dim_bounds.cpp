#include "core/dim/dim_bounds.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"

namespace opweld {
namespace {

Dim bound_over(const Dim& dim, std::span<const SymbolRange> ranges, bool is_upper) {
  using Kind = DimNode::Kind;
  const auto varies = [&](const Dim& part) {
    return std::ranges::any_of(ranges, [&](const SymbolRange& range) {
      return !range.symbol.is_constant() && mentions(part, symbol_name(range.symbol));
    });
  };
  if (!varies(dim)) return dim;
  const DimNode& node = *DimNode::of(dim);
  for (const SymbolRange& range : ranges) {
    if (node.kind == Kind::symbol && symbol_name(range.symbol) == node.name)
      return is_upper ? range.most : range.least;
  }
  if (node.kind == Kind::is_negative)
    return (bound_over(node.operands[0], ranges, !is_upper) < 0).indicator();
  if (node.kind == Kind::is_zero) {
    const Dim least = least_over(node.operands[0], ranges);
    const Dim most = most_over(node.operands[0], ranges);
    return (is_upper ? least <= 0 && most >= 0 : least >= 0 && most <= 0).indicator();
  }
  const auto is_natural = [](const Dim& factor) { return factor.min() >= 0; };
  const bool is_monotonic =
      node.kind == Kind::sum || node.kind == Kind::min || node.kind == Kind::max ||
      (node.kind == Kind::product && std::ranges::all_of(node.operands, is_natural)) ||
      ((node.kind == Kind::floor_div || node.kind == Kind::ceil_div) &&
       node.operands[1].min() > 0 && !varies(node.operands[1]));
  if (!is_monotonic) return is_upper ? dim.max() : dim.min();
  std::vector<Dim> operands;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const bool rises = node.kind != Kind::sum || node.coefficients[i] > 0;
    Dim bound = bound_over(node.operands[i], ranges, is_upper == rises);
    // The product of two bounds below zero would be no bound.
    operands.push_back(node.kind == Kind::product ? max(bound, 0) : bound);
  }
  return node.rebuild(operands);
}

}  // namespace

Dim least_over(const Dim& dim, std::span<const SymbolRange> ranges) {
  return bound_over(dim, ranges, false);
}

Dim most_over(const Dim& dim, std::span<const SymbolRange> ranges) {
  return bound_over(dim, ranges, true);
}

}  // namespace opweld

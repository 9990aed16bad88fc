// The nodes that mark branches and loops, and that bring a number from a tensor to the host.
//
// A block is the run of nodes between two markers, which a token links:
//
//     token                = if_start([condition])
//     token, thens...      = if_else(token, thens...)
//     results...           = if_end([condition], token, thens..., elses...)
//
//     token, states...     = loop_start([limit, goes], initials...)
//     finals..., stacks... = loop_end([goes, length], token, states..., nexts..., items...)
//
// A loop's body runs while its index is below `limit` and it `goes`. Each of `stacks` has an item
// from every iteration. A block reads a tensor from outside only through `enter`, across which no
// pass joins nodes.
//
// The markers have no tactics: an engine turns them into copies, conditions and jumps.
#pragma once

#include "operator/resolved.hpp"

namespace opweld {

/// No number that the host reads is larger than this, so sums of a few do not overflow.
inline constexpr std::int64_t largest_number = std::int64_t{1} << 60U;

/// The symbols of the loop that has a name.
struct LoopSymbols {
  std::string name;

  Dim index() const { return Dim::symbol(name + ".index"); }
  Dim goes() const { return Dim::symbol(name + ".goes", 0, 1); }
  /// For an extent of a state that changes between iterations.
  Dim extent(std::size_t state, std::size_t axis) const;
};

/// The symbol of a `read_number` with these attributes: `name`, `min` and `max`.
Dim number_symbol(const Attributes& attributes);

}  // namespace opweld

// Bounds on a Dim while some of its symbols vary.
#pragma once

#include <span>

#include "opweld/dim.hpp"

namespace opweld {

struct SymbolRange {
  Dim symbol;
  Dim least;
  Dim most;
};

/// No value over the ranges is below the first, or above the second. Where an operation is not
/// monotonic its interval serves, so they may not be reached.
Dim least_over(const Dim& dim, std::span<const SymbolRange> ranges);
Dim most_over(const Dim& dim, std::span<const SymbolRange> ranges);

}  // namespace opweld

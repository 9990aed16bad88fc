// Proving a condition by trying each case.
#pragma once

#include "opweld/dim.hpp"

namespace opweld {

/// Whether it holds however the comparisons in it come out, as `(a && b) || !a || !b` does.
/// `always` misses most such conditions. False if there are too many comparisons to try.
bool is_tautology(const Condition& condition);

}  // namespace opweld

// When a kernel ends, L2 holds the rows that it wrote last. So the next kernel does best to begin
// with those, and kernels that can take their rows in either order alternate.
#pragma once

#include "operator/resolved.hpp"

namespace opweld {

/// A kernel's argument, which is 1 if it should go from its last row to its first. It may be a
/// member of a struct, but must be part of no other Dim.
const Dim& backwards_symbol();

/// Puts a number in the symbol's place. Returns whether the tactic has it.
bool set_direction(ResolvedTactic& tactic, bool is_backwards);

}  // namespace opweld

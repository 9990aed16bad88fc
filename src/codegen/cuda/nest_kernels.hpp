// The kernels for any formula, with its indices and reductions.
#pragma once

#include "codegen/tactics.hpp"

namespace opweld {

/// As `launch_formula`, with each row shared among many blocks. Its guard holds only where rows are
/// few and long.
void launch_split_rows(Tactic& tactic, const Formula& formula, Access access);

/// For a formula with no loops of its own. No shape shows in the text, so a pack can carry it.
void launch_any_rows(Tactic& tactic, const Formula& formula);

}  // namespace opweld

// Running any formula on the CPU, with its indices and reductions.
#pragma once

#include "codegen/loop_nest.hpp"

namespace opweld {

/// Makes a tactic's body the loops of a nest.
void run_nest(Tactic& tactic, const LoopNest& nest);

}  // namespace opweld

// How much a step has to move and to compute.
#pragma once

#include "schedule/schedule.hpp"

namespace opweld {

struct Work {
  /// Of its operands, each counted once.
  double bytes = 0;
  /// The multiplications and additions of a built-in GEMM, convolution or attention; else 0.
  double operations = 0;
  DType dtype = f32;  ///< That of the operations' operands.
};

Work work_of(const Step& step, const ResolvedTactic& tactic, const Bindings& bindings);

}  // namespace opweld

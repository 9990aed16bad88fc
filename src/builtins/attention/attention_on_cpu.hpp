// Attention's bodies for the CPU.
#pragma once

#include "opweld/call.hpp"

namespace opweld {

/// With sums in f64, on dense tensors. It can quantise y to 8 bits.
void attend_plainly(const Call& call);

/// It takes any strides but for the last axis.
void attend_in_vectors(const Call& call);

}  // namespace opweld

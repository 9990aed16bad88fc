// Which GPU to use when the caller names none.
#pragma once

#include "opweld/tensor.hpp"

namespace opweld {

/// The first GPU that can run opweld's kernels. Throws, with each one's reason, if there is none.
Device find_gpu();

}  // namespace opweld

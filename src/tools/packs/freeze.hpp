// The bundle of a pack whose operators are frozen.
#pragma once

#include "frozen/frozen.hpp"

namespace opweld {

/// Moves the launches' kernels into images, compiling those that are source, and checks every
/// launch against its kernel. The operators themselves become the member `frozen_member`.
Members freeze(std::vector<FrozenOperator> operators, const std::string& triton_version);

}  // namespace opweld

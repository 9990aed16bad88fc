// The tactics that a formula gets.
#pragma once

#include "opweld/declaration.hpp"

namespace opweld {

void add_cpu_tactics(const Declaration& declaration);
void add_cuda_tactics(const Declaration& declaration);

}  // namespace opweld

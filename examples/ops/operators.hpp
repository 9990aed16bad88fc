// Each of these declares one operator, in the file of its name. Its kernels are in the .cu beside
// it.
#pragma once

#include <opweld/declaration.hpp>

void declare_masked_mean_pool(opweld::PackBuilder& pack);

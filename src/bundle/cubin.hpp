// What a cubin says of itself.
#pragma once

#include "bundle/elf.hpp"
#include "bundle/kernel.hpp"

namespace opweld {

bool is_cubin(const Elf& elf);

/// 90 for sm_90.
int cubin_architecture(const Elf& cubin);

/// Every kernel, with its resources and the sizes of its parameters.
std::vector<KernelFacts> cubin_kernels(const Elf& cubin);

/// The initial bytes of a `__device__` variable.
std::string_view cubin_variable(const Elf& cubin, std::string_view name);

}  // namespace opweld

// Turning a tensor map argument into the bytes that a kernel gets.
#pragma once

#include "device/gpu.hpp"
#include "operator/resolved.hpp"

namespace opweld {

/// Writes the argument, for the tensor at `address`.
void pack_tensor_map(const ArgumentData& argument, const Bindings& bindings, const Gpu& gpu,
                     void* address, void* slot);

}  // namespace opweld

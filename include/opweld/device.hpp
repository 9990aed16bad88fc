// Choosing a device, and moving tensors to and from it.
#pragma once

#include <string_view>

#include "opweld/tensor.hpp"

namespace opweld {

/// Reads "cpu", "cuda", "cuda:N" or "auto" (the first GPU that opweld can use, else the CPU).
/// Throws, with the reason, if that device is not there or is too old.
Device find_device(std::string_view name);

/// A dense tensor on `device`, not initialised.
Tensor allocate(DType dtype, const Extents& shape, Device device);

/// A copy on `device`, complete on return. It waits for earlier work on `stream`.
/// It is dense, except that a copy from a GPU to a GPU keeps the strides.
Tensor copy_to(const Tensor& tensor, Device device, Stream stream = nullptr);

}  // namespace opweld

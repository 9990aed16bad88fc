// Kernel arguments that describe a tensor to sm_90's copy engine.
#pragma once

#include "device/gpu.hpp"
#include "operator/resolved.hpp"

namespace opweld {

/// A TensorMapShape of rank 2 to 5, in symbols.
struct TensorMap {
  Shape extents;
  Shape strides;
  Shape box;
  Shape windows;

  Argument of(const TensorDesc& tensor) const;
};

/// Writes such an argument, for the tensor at `address`.
void pack_tensor_map(const ArgumentData& argument, const Bindings& bindings, const Gpu& gpu,
                     void* address, void* slot);

}  // namespace opweld

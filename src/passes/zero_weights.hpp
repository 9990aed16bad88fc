// For rules that widen a GEMM or a convolution, and then copy its weights into their new places.
#pragma once

#include "opweld/tensor.hpp"

namespace opweld {

inline Tensor zero_weights(DType dtype, const Extents& shape) {
  return Tensor::of<float>({}, {0}).broadcast_to(shape).converted(dtype);
}

}  // namespace opweld

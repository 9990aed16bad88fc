// The most that a device moves and computes, as measured on large steps.
#pragma once

#include <optional>

#include "opweld/tensor.hpp"

namespace opweld {

/// Bytes in a microsecond, for a pointwise step on tensors that are too large for the caches.
double peak_bandwidth(Device device);

/// Operations in a microsecond, for a large GEMM. Nothing for a type that no precision computes in.
std::optional<double> peak_arithmetic(Device device, DType dtype, bool tf32);

}  // namespace opweld

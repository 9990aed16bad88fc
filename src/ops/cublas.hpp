// cuBLASLt's matrix product.
#pragma once

#include <memory>

#include "opweld/call.hpp"

namespace opweld {

/// As 130000. Throws, with the remedy, if the library cannot be loaded.
std::int64_t cublas_version();

/// The body of `linear`, with this much workspace.
std::unique_ptr<Callback> make_cublas_linear(std::int64_t workspace_bytes);

}  // namespace opweld

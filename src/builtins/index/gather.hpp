// What the operators that take indices along an axis share.
#pragma once

#include "opweld/signature.hpp"

namespace opweld {

/// On every axis but `axis`, the input `indices` must be no larger than the tensor.
void require_indices_within(Signature& s, const TensorDesc& tensor, const std::string& name);

}  // namespace opweld

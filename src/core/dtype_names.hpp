// The names that other libraries give to element types.
#pragma once

#include "opweld/dtype.hpp"

namespace opweld {

/// NumPy's and PyTorch's: "float32", "bfloat16".
std::string_view long_name(DType dtype);

}  // namespace opweld

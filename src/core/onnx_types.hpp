// ONNX's numbers for element types.
#pragma once

#include <array>

#include "opweld/dtype.hpp"

namespace opweld {

/// In DType's order.
inline constexpr std::array<int, std::tuple_size_v<ElementTypes>> onnx_types{
    9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11, 17, 19};

constexpr int onnx_type(DType dtype) { return onnx_types.at(static_cast<std::size_t>(dtype)); }

}  // namespace opweld

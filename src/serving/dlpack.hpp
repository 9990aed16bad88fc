// DLPack's descriptions of types and devices, as opweld's.
#pragma once

#include <dlpack/dlpack.h>

#include "opweld/tensor.hpp"

namespace opweld::serving {

DLDataType to_dlpack(DType dtype);
DLDevice to_dlpack(Device device);
/// Both throw for what opweld does not have.
DType from_dlpack(DLDataType dtype);
Device from_dlpack(DLDevice device);

}  // namespace opweld::serving

// DLPack's descriptions of types and devices, as opweld's.
#pragma once

#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace opweld::python {

nb::dlpack::dtype to_dlpack(DType dtype);
nb::dlpack::device to_dlpack(Device device);
/// Both throw for what opweld does not have.
DType from_dlpack(nb::dlpack::dtype dtype);
Device from_dlpack(nb::dlpack::device device);

}  // namespace opweld::python

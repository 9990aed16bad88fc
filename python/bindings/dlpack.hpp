// DLPack's descriptions of types and devices as opweld's, and its C exchange API.
#pragma once

#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace opweld::python {

nb::dlpack::dtype to_dlpack(DType dtype);
nb::dlpack::device to_dlpack(Device device);
/// Both throw for what opweld does not have.
DType from_dlpack(nb::dlpack::dtype dtype);
Device from_dlpack(nb::dlpack::device device);

// As in dlpack.h, version 1.
struct ManagedTensor {
  std::uint32_t version[2];
  void* manager;
  void (*deleter)(ManagedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct ExchangeApi {
  std::uint32_t version[2];
  const void* previous;
  int (*allocate)(nb::dlpack::dltensor*, ManagedTensor**, void*,
                  void (*)(void*, const char*, const char*));
  int (*from_python)(void*, ManagedTensor**);
  int (*to_python)(ManagedTensor*, void**);
  int (*borrow_from_python)(void*, nb::dlpack::dltensor*);
  int (*current_stream)(std::int32_t, std::int32_t, void**);
};

/// The exchange API of an array type; null if the type has none.
const ExchangeApi* api_of(nb::handle type);
/// It does not keep the memory alive.
Tensor borrowed_tensor(const nb::dlpack::dltensor& array);
/// The stream that the arrays' library works on now.
Stream current_stream(const ExchangeApi& api, Device device);

}  // namespace opweld::python

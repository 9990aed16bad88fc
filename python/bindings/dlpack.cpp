// nanobind has its own structs for DLPack's, of the same layout.
#include "dlpack.hpp"

#include <bit>

#include "serving/dlpack.hpp"

#include "core/layout.hpp"
#include "core/memory.hpp"

namespace opweld::python {

nb::dlpack::dtype to_dlpack(DType dtype) {
  return std::bit_cast<nb::dlpack::dtype>(serving::to_dlpack(dtype));
}

nb::dlpack::device to_dlpack(Device device) {
  return std::bit_cast<nb::dlpack::device>(serving::to_dlpack(device));
}

DType from_dlpack(nb::dlpack::dtype dtype) {
  return serving::from_dlpack(std::bit_cast<DLDataType>(dtype));
}

Device from_dlpack(nb::dlpack::device device) {
  return serving::from_dlpack(std::bit_cast<DLDevice>(device));
}

const ExchangeApi* api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->version[0] == 1 && api->borrow_from_python != nullptr ? api : nullptr;
}

Tensor borrowed_tensor(const nb::dlpack::dltensor& array) {
  const auto rank = static_cast<std::size_t>(array.ndim);
  const Extents shape = std::span<const std::int64_t>(array.shape, rank);
  const Extents strides = array.strides != nullptr
                              ? Extents(std::span<const std::int64_t>(array.strides, rank))
                              : dense_strides(shape);
  return adopt({static_cast<std::byte*>(array.data) + array.byte_offset, from_dlpack(array.dtype),
                shape, strides},
               from_dlpack(array.device), nullptr);
}

Stream current_stream(const ExchangeApi& api, Device device) {
  Stream stream = nullptr;
  if (device.is_cuda() && api.current_stream(nb::device::cuda::value, device.index, &stream) != 0)
    throw nb::python_error();
  return stream;
}

}  // namespace opweld::python

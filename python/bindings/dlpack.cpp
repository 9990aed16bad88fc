#include "dlpack.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "core/memory.hpp"

namespace opweld::python {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype to_dlpack(DType dtype) {
  const Code code = dtype == boolean  ? Code::Bool
                    : dtype <= i64    ? Code::Int
                    : dtype <= u64    ? Code::UInt
                    : dtype == bf16   ? Code::Bfloat
                    : dtype == f8e4m3 ? Code::Float8_E4M3FN
                    : dtype == f8e5m2 ? Code::Float8_E5M2
                                      : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

nb::dlpack::device to_dlpack(Device device) {
  return {device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value, device.index};
}

DType from_dlpack(nb::dlpack::dtype dtype) {
  static const auto known =
      std::apply([](auto... zero) { return std::array{to_dlpack(dtype_of<decltype(zero)>())...}; },
                 ElementTypes());
  if (const auto* found = std::find(known.begin(), known.end(), dtype); found != known.end()) {
    return static_cast<DType>(found - known.begin());
  }
  if (dtype.code == static_cast<std::uint8_t>(Code::Complex)) {
    fail("complex numbers are not supported; pass the real and imaginary parts");
  }
  fail("its element type (DLPack code {}, {} bits) is not supported", int{dtype.code},
       int{dtype.bits});
}

Device from_dlpack(nb::dlpack::device device) {
  const int kind = device.device_type;
  if (kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value) {
    return Device::cuda(device.device_id);
  }
  if (kind == nb::device::cpu::value || kind == nb::device::cuda_host::value) return Device::cpu();
  fail("it is on a device (DLPack type {}) that is neither a CPU nor CUDA", kind);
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

#include "dlpack.hpp"

#include <algorithm>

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

}  // namespace opweld::python

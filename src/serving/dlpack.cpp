#include "serving/dlpack.hpp"

#include "core/text.hpp"

namespace opweld::serving {

DLDataType to_dlpack(DType dtype) {
  // Debian's and Ubuntu's DLPack 0.6 is older than these codes.
  enum : std::uint8_t { bool_code = 6, f8e4m3_code = 10, f8e5m2_code = 12 };
  const int code = dtype == boolean  ? int{bool_code}
                   : dtype <= i64    ? int{kDLInt}
                   : dtype <= u64    ? int{kDLUInt}
                   : dtype == bf16   ? int{kDLBfloat}
                   : dtype == f8e4m3 ? int{f8e4m3_code}
                   : dtype == f8e5m2 ? int{f8e5m2_code}
                                     : int{kDLFloat};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DLDevice to_dlpack(Device device) { return {device.is_cuda() ? kDLCUDA : kDLCPU, device.index}; }

DType from_dlpack(DLDataType dtype) {
  static const auto known =
      std::apply([](auto... zero) { return std::array{to_dlpack(dtype_of<decltype(zero)>())...}; },
                 ElementTypes());
  for (std::size_t i = 0; i < known.size() && dtype.lanes == 1; ++i) {
    if (known[i].code == dtype.code && known[i].bits == dtype.bits) return static_cast<DType>(i);
  }
  if (dtype.code == kDLComplex)
    fail("complex numbers are not supported; pass the real and imaginary parts");
  fail("its element type (DLPack code {}, {} bits) is not supported", int{dtype.code},
       int{dtype.bits});
}

Device from_dlpack(DLDevice device) {
  const int kind = device.device_type;
  if (kind == kDLCUDA || kind == kDLCUDAManaged) return Device::cuda(device.device_id);
  if (kind == kDLCPU || kind == kDLCUDAHost) return Device::cpu();
  fail("it is on a device (DLPack type {}) that is neither a CPU nor CUDA", kind);
}

}  // namespace opweld::serving

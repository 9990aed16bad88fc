#include "serving/dlpack.hpp"

#include <algorithm>
#include <bit>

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
  static constexpr auto word = [](DLDataType each) { return std::bit_cast<std::uint32_t>(each); };
  static const auto known = std::apply(
      [](auto... zero) { return std::array{word(to_dlpack(dtype_of<decltype(zero)>()))...}; },
      ElementTypes());
  if (const auto* found = std::find(known.begin(), known.end(), word(dtype)); found != known.end())
    return static_cast<DType>(found - known.begin());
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

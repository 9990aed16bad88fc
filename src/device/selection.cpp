#include "device/selection.hpp"

#include <mutex>

#include "core/text.hpp"
#include "device/gpu.hpp"
#include "device/nvrtc.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

constexpr int oldest_driver = 13000;
constexpr int oldest_architecture = 75;

void require_usable(Device device) {
  about(formatted("the device {} is not available", device), [&] {
    if (Gpu::driver_version() < oldest_driver) {
      fail("its driver is for CUDA {}, and opweld needs {} or later",
           cuda_version_text(Gpu::driver_version()), cuda_version_text(oldest_driver));
    }
    const Target target = target_of(device);
    if (target.architecture >= oldest_architecture) return;
    fail("{} is sm_{}, and opweld needs sm_{} or later", target.identity.at(0).value,
         target.architecture, oldest_architecture);
  });
}

// Adds to `reasons` why each GPU that it skips cannot be used.
std::optional<Device> first_usable_gpu(std::vector<std::string>& reasons) {
  for (int index = 0, count = 1; index < count; ++index) {
    try {
      if (index == 0) count = about("the device cuda is not available", Gpu::count);
      require_usable(Device::cuda(index));
      return Device::cuda(index);
    } catch (const Error& error) {
      reasons.emplace_back(error.what());
    }
  }
  return std::nullopt;
}

Device with_notice(Device chosen, const std::vector<std::string>& reasons) {
  static std::once_flag once;
  if (reasons.empty()) return chosen;
  std::call_once(once, [&] { warn(formatted("using {}, since {}", chosen, join(reasons, "; "))); });
  return chosen;
}

}  // namespace

Device find_gpu() {
  std::vector<std::string> reasons;
  const std::optional<Device> gpu = first_usable_gpu(reasons);
  if (!gpu) throw Error(join(reasons, "; "));
  return with_notice(*gpu, reasons);
}

std::optional<Device> parse_device(std::string_view name) {
  if (name == "auto") return std::nullopt;
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  const std::int64_t index =
      name.starts_with("cuda:") ? parse_integer(name.substr(5)).value_or(-1) : -1;
  if (index < 0 || index > 1023) fail("{} is not a device; use auto, cpu, cuda or cuda:N", name);
  return Device::cuda(static_cast<int>(index));
}

Device find_device(std::string_view name) {
  if (const std::optional<Device> device = parse_device(name)) {
    if (device->is_cuda()) require_usable(*device);
    return *device;
  }
  if (!Gpu::is_present()) return Device::cpu();
  std::vector<std::string> reasons;
  const Device device = first_usable_gpu(reasons).value_or(Device::cpu());
  return with_notice(device, reasons);
}

}  // namespace opweld

#include "device/target.hpp"

#include "core/text.hpp"
#include "device/cpu.hpp"
#include "device/gpu.hpp"

namespace opweld {

Target target_of(Device device) {
  if (device.is_cuda()) return Gpu::open(device.index)->target();
  return {.identity = {{"name", "CPU"}, {"instruction sets", instruction_sets()}}};
}

Target cuda_target(int architecture) {
  const int kilobytes = architecture < 80                          ? 64
                        : architecture == 80 || architecture == 87 ? 163
                        : architecture >= 90 && architecture < 120 ? 227
                                                                   : 99;
  return {Device::Kind::cuda,
          architecture,
          128,
          kilobytes * 1024,
          {{"name", formatted("sm_{}", architecture)}}};
}

}  // namespace opweld

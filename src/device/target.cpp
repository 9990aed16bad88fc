#include "device/target.hpp"

#include "core/text.hpp"
#include "device/cpu.hpp"
#include "device/gpu.hpp"

namespace opweld {
namespace {

// The most shared memory that a block may ask for.
int shared_kilobytes(int architecture) {
  if (architecture < 80) return 64;
  if (architecture == 80 || architecture == 87) return 163;
  if (architecture >= 90 && architecture < 120) return 227;
  return 99;
}

}  // namespace

Target target_of(Device device) {
  if (device.is_cuda()) return Gpu::open(device.index)->target();
  return {.identity = {{"name", "CPU"}, {"instruction sets", instruction_sets()}}};
}

Target cuda_target(int architecture) {
  return {Device::Kind::cuda,
          architecture,
          128,
          shared_kilobytes(architecture) * 1024,
          {{"name", formatted("sm_{}", architecture)}}};
}

}  // namespace opweld

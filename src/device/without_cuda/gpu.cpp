// Stands in for gpu.cpp and nvrtc.cpp in a build that found no CUDA headers.
#include "device/gpu.hpp"
#include "core/text.hpp"
#include "device/nvrtc.hpp"

namespace opweld {
namespace {

[[noreturn]] void refuse() {
  fail("this opweld was built with no CUDA headers; build it again with CUDAToolkit_ROOT set");
}

}  // namespace

std::shared_ptr<const Gpu> Gpu::open(int) { refuse(); }
bool Gpu::is_present() { return false; }
int Gpu::count() { refuse(); }
std::uint64_t Gpu::current_context() { refuse(); }
int Gpu::current_index() { refuse(); }
int Gpu::index_of(const void*) { refuse(); }
int Gpu::driver_version() { refuse(); }
std::shared_ptr<const Nvrtc> Nvrtc::open(const std::vector<Path>&) { refuse(); }

}  // namespace opweld

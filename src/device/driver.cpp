#include "device/driver.hpp"

#include "core/text.hpp"

namespace opweld {

const Driver& Driver::get() {
  static const Driver driver = [] {
    Driver loaded{Library::open("the NVIDIA driver",
                                {"libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"},
                                "install it, or use the device cpu")};
    loaded.check(loaded.cuInit(0), "start");
    return loaded;
  }();
  return driver;
}

void Driver::check(CUresult result, const char* action) const {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  fail("CUDA could not {}: {} (error {})", action, reason != nullptr ? reason : "unknown",
       static_cast<int>(result));
}

}  // namespace opweld

#include "device/cuda/driver.hpp"

#include "core/text.hpp"

namespace opweld {
namespace {

Library open_driver() {
  return Library::open("the NVIDIA driver", {"libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"},
                       "install it, or use the device cpu");
}

}  // namespace

bool Driver::is_present() try {
  const CUresult started = open_driver().get<decltype(::cuInit)>("cuInit")(0);
  return started != CUDA_ERROR_NO_DEVICE && started != CUDA_ERROR_STUB_LIBRARY;
} catch (const Error&) {
  return false;
}

const Driver& Driver::get() {
  static const Driver driver = [] {
    Driver loaded{open_driver()};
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

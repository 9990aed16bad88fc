#include "bundle/toolkit.hpp"

#include "core/text.hpp"
#include "device/library.hpp"
#include "embedded/float_limits.cuh.hpp"

namespace opweld {
namespace {

std::map<std::string, std::string> make_standard_headers() {
  std::map<std::string, std::string> headers;
  for (const std::string name : {"cassert", "climits", "cmath", "cstddef", "cstdint"}) {
    headers[name.substr(1) + ".h"] = headers[name] = formatted("#include <cuda/std/{}>\n", name);
  }
  for (const char* name : {"array", "limits", "type_traits", "utility"}) {
    headers[name] = formatted("#include <cuda/std/{}>\n", name);
  }
  // In CUDA 13.0, libcu++'s version of this header is empty under NVRTC.
  headers["float.h"] = headers["cfloat"] = embedded::float_limits_cuh;
  for (auto& [name, text] : headers) {
    // A header that has only macros does not open libcu++'s namespace.
    text += "namespace cuda { namespace std {} }\nnamespace std { using namespace cuda::std; }\n";
  }
  return headers;
}

}  // namespace

Toolkit find_toolkit(const Path& given) {
  const std::vector<Path> roots = given.empty() ? toolkit_roots() : std::vector<Path>{given};
  std::string reason = "none has include/cuda_fp16.h";
  for (const Path& root : roots) {
    if (std::error_code ignored; !exists(root / "include/cuda_fp16.h", ignored)) continue;
    try {
      return {root, Nvrtc::open({root})};
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  fail(
      "no usable CUDA toolkit in {}: {}. Set CUDAToolkit_ROOT, or pip install "
      "'opweld[producer]'",
      join(roots), reason);
}

const std::map<std::string, std::string>& standard_headers() {
  static const std::map<std::string, std::string> headers = make_standard_headers();
  return headers;
}

}  // namespace opweld

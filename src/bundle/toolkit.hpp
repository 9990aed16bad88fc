// The CUDA toolkit that compiles a user's kernel files.
#pragma once

#include "device/nvrtc.hpp"

namespace opweld {

struct Toolkit {
  Path root;
  std::shared_ptr<const Nvrtc> nvrtc;
};

/// The first of `toolkit_roots()` that has headers and NVRTC, unless one is given.
Toolkit find_toolkit(const Path& given = {});

/// NVRTC has no host library, so these stand for the usual numeric headers.
const std::map<std::string, std::string>& standard_headers();

}  // namespace opweld

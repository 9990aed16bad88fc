// Joining a kernel's source to the headers that kernels share.
#pragma once

#include <string>
#include <string_view>

namespace opweld {

/// A kernel's source, after device_parts.cuh.
std::string with_device_parts(std::string_view source);

}  // namespace opweld

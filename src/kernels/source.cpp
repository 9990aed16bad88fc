#include "kernels/source.hpp"

#include "embedded/device_parts.cuh.hpp"

namespace opweld {

std::string with_device_parts(std::string_view source) {
  return std::string(embedded::device_parts_cuh).append(source);
}

}  // namespace opweld

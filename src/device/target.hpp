// What code is compiled and tuned for: a description, never a live device.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "opweld/tensor.hpp"

namespace opweld {

struct Property {
  std::string name;
  std::string value;

  static auto fields(auto& p) { return std::tie(p.name, p.value); }
  bool operator==(const Property&) const = default;
};

struct Target {
  Device::Kind kind = Device::Kind::cpu;
  int architecture = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that one block can have.
  /// Everything that tells this model of device from another; the first is its name.
  std::vector<Property> identity;

  bool is_cuda() const { return kind == Device::Kind::cuda; }
  static auto fields(auto& t) {
    return std::tie(t.kind, t.architecture, t.multiprocessors, t.shared_bytes, t.identity);
  }
};

/// Reads a device's name without looking for it; nothing for "auto".
std::optional<Device> parse_device(std::string_view name);

Target target_of(Device device);

/// A typical GPU of an architecture, for compiling with none present.
Target cuda_target(int architecture);

}  // namespace opweld

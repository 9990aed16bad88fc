// Joining a kernel's source to the headers that kernels share.
#pragma once

#include <string>
#include <string_view>
#include "opweld/tactic.hpp"

namespace opweld {

/// A kernel's source, after device_parts.cuh.
std::string with_device_parts(std::string_view source);

/// A type if its name is capitalised, and else a number or a bool.
struct ConfigMember {
  std::string_view name;
  TemplateArgument value;
};

/// A struct of a kernel's settings, which unlike template arguments are set and read by name.
std::string config_struct(std::string_view name, const std::vector<ConfigMember>& members);

}  // namespace opweld

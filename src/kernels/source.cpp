#include "kernels/source.hpp"

#include <cctype>
#include "core/text.hpp"
#include "embedded/device_parts.cuh.hpp"
#include "embedded/pairs.cuh.hpp"

namespace opweld {

std::string with_device_parts(std::string_view source) {
  return formatted("{}{}{}", embedded::pairs_cuh, embedded::device_parts_cuh, source);
}

std::string config_struct(std::string_view name, const std::vector<ConfigMember>& members) {
  const auto declaration = [](const ConfigMember& member) {
    const bool is_type = std::isupper(static_cast<unsigned char>(member.name[0])) != 0;
    return formatted("  {} {} = {};\n", is_type ? "using" : "static constexpr auto", member.name,
                     member.value.text);
  };
  return formatted("struct {} {{\n{}}};\n", name, join(members, "", declaration));
}

}  // namespace opweld

// Which opweld this is.
#pragma once

#include <string_view>

namespace opweld {

std::string_view version();

/// A digest of the library's sources, so that no build trusts what a different build cached.
std::string_view source_digest();

}  // namespace opweld

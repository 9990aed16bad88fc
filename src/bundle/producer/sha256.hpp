// The digest that manifests use, because `sha256sum` can check it anywhere.
#pragma once

#include <string>
#include <string_view>

namespace opweld {

/// 64 hexadecimal digits.
std::string sha256(std::string_view bytes);

}  // namespace opweld

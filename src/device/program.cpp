#include "device/program.hpp"

#include <iomanip>
#include <sstream>

namespace opweld {

std::string line_directive(const std::string& name) {
  std::ostringstream text;
  text << "#line 1 " << std::quoted(name) << '\n';
  return text.str();
}

}  // namespace opweld

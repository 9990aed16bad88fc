// What opweld throws.
#pragma once

#include <stdexcept>
#include <string_view>

namespace opweld {

/// A refusal: bad input, a missing device or library. The message says what would be accepted.
class Error : public std::runtime_error {
 public:
  /// Control characters and broken UTF-8 are escaped, so the message is safe on a terminal.
  explicit Error(std::string_view message);
};

/// A bug in opweld itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace opweld

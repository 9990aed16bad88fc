// An `einsum` equation, read for some ranks.
#pragma once

#include <string>
#include <vector>

#include "opweld/dim.hpp"

namespace opweld {

/// Each axis has a letter. Those that an ellipsis stands for get digits, aligned from the end.
struct Equation {
  /// Throws if the text is malformed, or does not fit the ranks.
  Equation(std::string_view text, const std::vector<Shape>& shapes);

  std::vector<std::string> inputs;
  std::string output;
};

}  // namespace opweld

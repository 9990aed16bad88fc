// A plan's steps as a picture.
#pragma once

#include "engine/plan/plan.hpp"

namespace opweld {

/// What was measured for a step.
struct Shade {
  std::optional<double> heat;  ///< From 0, pale, to 1, red. A step with none is grey.
  std::string text;
};

struct Picture {
  std::vector<std::string> heading;
  std::span<const Step> steps;
  std::vector<Shade> shades;  ///< One for each step.
};

/// SVG with a row for each input, step and output, in the order in which they run, and a line for
/// each tensor between them. It has no script.
std::string to_svg(const Plan& plan, const Picture& picture);

}  // namespace opweld

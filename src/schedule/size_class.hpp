// The sizes that one of an engine's plans is for.
#pragma once

#include <tuple>

#include "opweld/dim.hpp"

namespace opweld {

/// By default, all sizes.
struct SizeClass {
  Dim count = 1;  ///< A product of the inputs' symbols, such as `batch*seq`.
  std::int64_t least = 0;
  std::int64_t most = Dim::unbounded;

  Condition holds() const;

  /// What is left of a condition inside the class. It may be asked whether it holds always or
  /// never, but not evaluated.
  Condition within(const Condition& condition) const;

  static auto fields(auto& c) { return std::tie(c.count, c.least, c.most); }
};

/// Whether a plan is tuned at the size that the user gave, or at one that stands for its class.
enum class TypicalSize { given, representative };

/// As `batch*seq in 129..256`.
std::string to_string(const SizeClass& sizes);

}  // namespace opweld

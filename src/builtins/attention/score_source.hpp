// A ScoreFormula as CUDA C++.
#pragma once

#include "builtins/attention/score_formula.hpp"

namespace opweld {

struct ScoreSource {
  std::string text;  ///< It defines `struct Scores`, as attention_parts.cuh uses it.
  Argument argument;
};

/// The formula's loads name positions among the tactic's operands.
ScoreSource source_of(Tactic& t, const ScoreFormula& scores, const Shape& extents);

}  // namespace opweld

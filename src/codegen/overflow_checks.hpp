// Making a formula refuse the results that are too large for the types that they are stored in.
#pragma once

#include "operator/builders.hpp"

namespace opweld {

/// The formula as it is, unless the tactic's request refuses overflow. It tells the tactic that its
/// results are checked.
Formula with_overflow_checks(Tactic& tactic, const Formula& formula);

}  // namespace opweld

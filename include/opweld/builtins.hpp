// The operators that come with opweld.
#pragma once

#include "opweld/pack.hpp"

namespace opweld {

/// The pack `opweld`. docs/builtins.md lists it.
const Pack& builtins();

}  // namespace opweld

// Looking for an overflow in the f16 results of a tactic that does not check them itself, as a
// vendor's library or a user's kernel. An infinity counts as one unless an input holds one too.
#pragma once

#include "schedule/schedule.hpp"

namespace opweld {

/// Adds the launches that do so on a GPU, after the tactic's own body, if it needs them. `aliases`
/// are a Step's.
void add_overflow_scan(ResolvedTactic& tactic, const Request& request,
                       std::span<const int> aliases);

/// The same on the host, at once. `views` are the inputs, and then the outputs.
void scan_for_overflow(const Step& step, std::span<const View> views);

}  // namespace opweld

// What opweld's own code may do with a Future.
#pragma once

#include "opweld/batcher.hpp"

namespace opweld {

/// Runs the request on this thread if no other waits and a device has room, which saves waking two
/// threads.
void run_if_alone(const Future& future);

}  // namespace opweld

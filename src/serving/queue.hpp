// The parts that wait, and which of them make the next batch.
#pragma once

#include <list>

#include "opweld/batcher.hpp"
#include "serving/batching.hpp"

namespace opweld::serving {

struct Queued {
  Part part;
  std::shared_ptr<FutureState> request;
  std::size_t index = 0;  ///< Among its request's parts.
};

/// The oldest comes first.
using Queue = std::list<Queued>;

/// Takes the oldest part, so that none starves, and those that are worth running with it.
Queue take_batch(Queue& queue, const Batching& batching, Device device);

}  // namespace opweld::serving

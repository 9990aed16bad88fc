// Offering requests to an engine as a service's callers would, and counting what comes back.
#pragma once

#include "opweld/batcher.hpp"

namespace opweld::cli {

struct Load {
  /// Requests a second, at random times, however many are still unanswered. If 0, `concurrency`
  /// requests are always under way instead.
  double rate = 0;
  std::int64_t concurrency = 0;
  double seconds = 0;
  std::int64_t most_requests = std::numeric_limits<std::int64_t>::max();
  std::vector<Tensors> requests;  ///< Drawn at random.
  double bad_share = 0;
  double cancelled_share = 0;
};

struct LoadResult {
  double seconds = 0;
  std::int64_t offered = 0;
  std::int64_t completed = 0;
  std::int64_t failed = 0;
  std::int64_t cancelled = 0;
  std::int64_t refused = 0;
  Latencies latency;  ///< At a rate, from when each request was due.
};

/// Throws the error of a request that fails though it was not made bad.
LoadResult offer(const Load& load, const Batcher& batcher);
/// The same with a thread for each request under way, which calls `run`.
LoadResult offer(const Load& load, const Engine& engine);

}  // namespace opweld::cli

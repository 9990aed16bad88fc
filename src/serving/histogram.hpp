// Percentiles of any number of latencies, in fixed memory.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "opweld/batcher.hpp"

namespace opweld::serving {

using Clock = std::chrono::steady_clock;

class Histogram {
 public:
  void add(Clock::duration latency) {
    const double nanoseconds =
        std::max(std::chrono::duration<double, std::nano>(latency).count(), 1.0);
    ++counts_[static_cast<std::size_t>(std::log2(nanoseconds) * per_doubling)];
    ++total_;
    longest_ = std::max(longest_, nanoseconds);
  }

  Latencies latencies() const {
    return {percentile(0.5), percentile(0.9), percentile(0.99), longest_ / 1000};
  }

 private:
  static constexpr int per_doubling = 64;

  double percentile(double share) const {
    double seen = 0;
    int bucket = 0;
    while (seen < share * total_) seen += counts_[bucket++];
    return std::min(std::exp2(1.0 * bucket / per_doubling), longest_) / 1000;
  }

  std::array<std::int64_t, 64 * per_doubling> counts_{};
  std::int64_t total_ = 0;
  double longest_ = 0;
};

}  // namespace opweld::serving

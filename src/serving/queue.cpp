#include "serving/queue.hpp"

#include "device/cpu.hpp"

namespace opweld::serving {
namespace {

// Parts of the oldest's kind, with rows for a few batches. The search is short, since it holds up
// every caller.
std::vector<Queue::iterator> candidates_in(Queue& queue, std::int64_t max_rows) {
  std::vector candidates{queue.begin()};
  const std::string& kind = queue.front().part.kind;
  std::int64_t rows = 0;
  std::int64_t unsearched = kind.empty() ? 0 : std::max<std::int64_t>(max_rows, 2048);
  for (auto at = std::next(queue.begin());
       at != queue.end() && unsearched-- > 0 && rows / 4 < max_rows; ++at) {
    if (at->part.kind != kind) continue;
    candidates.push_back(at);
    rows += at->part.rows;
  }
  return candidates;
}

// The cost of a padded position, relative to a real one. Even where padding is skipped, the CPU's
// attention still computes it.
double cost_of_padding(const Batching& batching, Device device) {
  if (!batching.mask || !batching.skips_padding()) return 1;
  return device.is_cuda() ? 0 : 0.25;
}

}  // namespace

Queue take_batch(Queue& queue, const Batching& batching, Device device) {
  std::vector<Queue::iterator> candidates = candidates_in(queue, batching.max_rows);
  const double padding_cost = cost_of_padding(batching, device);
  if (padding_cost > 0) {
    const std::int64_t oldest = queue.front().part.positions;
    std::ranges::stable_sort(candidates, {}, [&](Queue::iterator each) {
      return std::abs(each->part.positions - oldest);
    });
  }
  // The fixed overhead of one more run, measured in an encoder's positions.
  const std::int64_t allowance = device.is_cuda() ? 2048 : 16;
  // The CPU is no faster on more than this, and every caller in the batch would wait longer.
  const std::int64_t most_real = device.is_cuda() ? Dim::unbounded : 128 * thread_count();
  Queue batch;
  std::int64_t rows = 0;
  std::int64_t real = 0;
  std::int64_t longest = 0;
  for (const Queue::iterator each : candidates) {
    const Part& part = each->part;
    const std::int64_t new_rows = rows + part.rows;
    const std::int64_t new_real = real + part.rows * part.positions;
    const std::int64_t new_longest = std::max(longest, part.positions);
    const double waste = padding_cost * (new_rows * new_longest - new_real);
    const bool fits = new_rows <= batching.max_rows && new_real <= most_real;
    if (!batch.empty() && (!fits || waste > allowance + new_real / 32.0)) continue;
    std::tie(rows, real, longest) = std::tie(new_rows, new_real, new_longest);
    batch.splice(batch.end(), queue, each);
  }
  return batch;
}

}  // namespace opweld::serving

#include <algorithm>
#include <map>
#include <numeric>

#include "core/integer.hpp"
#include "core/memory.hpp"
#include "engine/plan/plan.hpp"

namespace opweld {
namespace {

// A region, and the steps from the first that uses it to the last.
struct Life {
  int region;
  std::int64_t bytes;
  std::size_t first;
  std::size_t last;

  bool overlaps(const Life& other) const { return first <= other.last && other.first <= last; }
};

std::int64_t reserved_bytes(const Region& region) {
  const std::int64_t largest = region.bytes.max();
  if (largest == Dim::unbounded) fail("a tensor of {} bytes overflows 64 bits", region.bytes);
  return round_up(std::max<std::int64_t>(largest, 1), buffer_alignment);
}

// Of the regions of a kind that some step uses, in their order.
std::vector<Life> lives_of(const Schedule& schedule, Region::Kind kind) {
  std::map<int, Life> lives;
  const auto use = [&](int region, std::size_t step) {
    if (region < 0 || schedule.regions[region].kind != kind) return;
    const Life life{region, reserved_bytes(schedule.regions[region]), step, step};
    lives.emplace(region, life).first->second.last = step;
  };
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    use(schedule.steps[i].workspace, i);
    for (const Location& location : schedule.steps[i].locations) use(location.region, i);
  }
  std::vector<Life> listed;
  listed.reserve(lives.size());
  for (const auto& [region, life] : lives) listed.push_back(life);
  return listed;
}

std::vector<Life> lives_in_arena(const Schedule& schedule) {
  std::vector<Life> lives = lives_of(schedule, Region::Kind::temporary);
  for (int i = 0; i < std::ssize(schedule.regions); ++i) {
    if (schedule.regions[i].kind == Region::Kind::persistent)
      lives.push_back({i, reserved_bytes(schedule.regions[i]), 0, schedule.steps.size()});
  }
  return lives;
}

}  // namespace

void plan_memory(Plan& plan) {
  plan.offsets.assign(plan.schedule.regions.size(), -1);
  for (const Life& life : lives_of(plan.schedule, Region::Kind::constant)) {
    plan.offsets[life.region] =
        std::exchange(plan.constant_bytes, checked_add(plan.constant_bytes, life.bytes));
  }

  // The largest go first, each at the lowest offset that is free for all its life.
  std::vector<Life> lives = lives_in_arena(plan.schedule);
  std::ranges::stable_sort(lives, std::greater(), &Life::bytes);
  for (auto life = lives.begin(); life != lives.end(); ++life) {
    std::vector<std::pair<std::int64_t, std::int64_t>> taken;
    for (auto other = lives.begin(); other != life; ++other) {
      if (other->overlaps(*life)) taken.emplace_back(plan.offsets[other->region], other->bytes);
    }
    std::ranges::sort(taken);
    std::int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (start - offset < life->bytes) offset = std::max(offset, start + bytes);
    }
    plan.offsets[life->region] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, checked_add(offset, life->bytes));
  }
}

std::int64_t live_bytes(const Plan& plan) {
  std::vector<std::int64_t> changes(plan.schedule.steps.size() + 2);
  for (const Life& life : lives_in_arena(plan.schedule)) {
    changes[life.first] = checked_add(changes[life.first], life.bytes);
    changes[life.last + 1] = checked_add(changes[life.last + 1], -life.bytes);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin(), checked_add);
  return std::ranges::max(changes);
}

}  // namespace opweld

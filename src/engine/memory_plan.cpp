#include <algorithm>
#include <map>

#include "core/integer.hpp"
#include "core/memory.hpp"
#include "engine/plan.hpp"

namespace opweld {
namespace {

// Hands out offsets from the smallest gap that fits.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    // With none, the arena grows, from a gap at its end if it has one.
    if (best == gaps_.end() && !gaps_.empty() &&
        gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      --best;
    }
    const std::int64_t offset = best == gaps_.end() ? size_ : best->first;
    if (best != gaps_.end()) {
      if (best->second > bytes) gaps_[offset + bytes] = best->second - bytes;
      gaps_.erase(best);
    }
    size_ = std::max(size_, checked_add(offset, bytes));
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
      bytes += after->second;
      gaps_.erase(after);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin() || std::prev(gap)->first + std::prev(gap)->second != offset) return;
    std::prev(gap)->second += bytes;
    gaps_.erase(gap);
  }

  std::int64_t size() const { return size_; }

 private:
  std::map<std::int64_t, std::int64_t> gaps_;  ///< Sizes by offset.
  std::int64_t size_ = 0;
};

std::vector<int> regions_of(const Step& step) {
  std::vector<int> regions{step.workspace};
  for (const Location& location : step.locations) regions.push_back(location.region);
  std::sort(regions.begin(), regions.end());
  regions.erase(std::unique(regions.begin(), regions.end()), regions.end());
  std::erase(regions, -1);
  return regions;
}

}  // namespace

void plan_memory(Plan& plan) {
  const std::vector<Region>& regions = plan.schedule.regions;
  const auto bytes = [&](int region) {
    const std::int64_t largest = regions[region].bytes.max();
    if (largest == Dim::unbounded) {
      fail("a tensor of {} bytes overflows 64 bits", regions[region].bytes);
    }
    return round_up(std::max<std::int64_t>(largest, 1), buffer_alignment);
  };
  plan.offsets.assign(regions.size(), -1);
  std::vector<const Step*> last_reader(regions.size());
  for (const Step& step : plan.schedule.steps) {
    for (const int region : regions_of(step)) last_reader[region] = &step;
  }

  Arena arena;
  for (int region = 0; region < std::ssize(regions); ++region) {
    if (regions[region].kind == Region::Kind::persistent) {
      plan.offsets[region] = arena.take(bytes(region));
    }
    if (regions[region].kind != Region::Kind::constant || last_reader[region] == nullptr) continue;
    plan.offsets[region] =
        std::exchange(plan.constant_bytes, checked_add(plan.constant_bytes, bytes(region)));
  }
  for (const Step& step : plan.schedule.steps) {
    std::vector<int> used = regions_of(step);
    std::erase_if(used,
                  [&](int region) { return regions[region].kind != Region::Kind::temporary; });
    for (const int region : used) {
      if (plan.offsets[region] < 0) plan.offsets[region] = arena.take(bytes(region));
    }
    for (const int region : used) {
      if (last_reader[region] == &step) arena.give_back(plan.offsets[region], bytes(region));
    }
  }
  plan.arena_bytes = arena.size();
}

}  // namespace opweld

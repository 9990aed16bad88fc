#include <algorithm>
#include <map>
#include <numeric>

#include "core/dim/dim_node.hpp"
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

// A bound on a number from the data is often far from any real value, so only a modest one is
// planned for.
bool follows_shapes(const Schedule& schedule, const Region& region) {
  constexpr std::int64_t most_planned = 256 << 20;
  bool is_open = false;
  for_each_symbol(region.bytes, [&](const Dim& symbol) {
    is_open |= symbol.max() == Dim::unbounded || schedule.is_number(symbol);
  });
  return is_open && region.bytes.max() > most_planned;
}

// 0 for a region that follows the shapes.
std::int64_t reserved_bytes(const Schedule& schedule, const Region& region) {
  if (follows_shapes(schedule, region)) return 0;
  const std::int64_t largest = region.bytes.max();
  if (largest == Dim::unbounded) fail("a tensor of {} bytes overflows 64 bits", region.bytes);
  return round_up(std::max<std::int64_t>(largest, 1), buffer_alignment);
}

// Of the regions of a kind that some step uses, in their order.
std::vector<Life> lives_of(const Schedule& schedule, Region::Kind kind) {
  std::map<int, Life> lives;
  const auto use = [&](int region, std::size_t step) {
    if (region < 0 || schedule.regions[region].kind != kind) return;
    if (!lives.contains(region))
      lives[region] = {region, reserved_bytes(schedule, schedule.regions[region]), step};
    lives[region].last = step;
  };
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    use(schedule.steps[i].workspace, i);
    for (const Location& location : schedule.steps[i].locations) use(location.region, i);
  }
  // What enters or leaves a loop must last through all its turns.
  for (std::size_t end = 0; end < schedule.steps.size(); ++end) {
    if (schedule.steps[end].jump < 0) continue;
    const Life loop{-1, 0, static_cast<std::size_t>(schedule.steps[end].jump), end};
    for (auto& [region, life] : lives) {
      if (!life.overlaps(loop) || (life.first >= loop.first && life.last <= loop.last)) continue;
      life.first = std::min(life.first, loop.first);
      life.last = std::max(life.last, loop.last);
    }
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
      lives.push_back({i, reserved_bytes(schedule, schedule.regions[i]), 0, schedule.steps.size()});
  }
  return lives;
}

// The largest at the typical shapes go first, each in the first slot that is free for all its life.
void share_slots(Plan& plan, std::vector<Life> lives) {
  const Bindings typical = typical_bindings(plan);
  for (Life& life : lives) life.bytes = plan.schedule.regions[life.region].bytes.evaluate(typical);
  std::ranges::stable_sort(lives, std::greater(), &Life::bytes);
  std::vector<std::vector<Life>> slots;
  for (const Life& life : lives) {
    const auto is_free = [&](const std::vector<Life>& slot) {
      return std::ranges::none_of(slot, [&](const Life& other) { return other.overlaps(life); });
    };
    const std::size_t slot = std::ranges::find_if(slots, is_free) - slots.begin();
    slots.resize(std::max(slots.size(), slot + 1));
    plan.slots.resize(slots.size());
    slots[slot].push_back(life);
    plan.slots[slot].items.push_back(life.region);
  }
}

void add_reservations(Schedule& schedule) {
  std::vector<Size> sizes;
  for (const PlacedSize& placed : schedule.sizes) sizes.push_back(placed.size);
  for (Step& step : schedule.steps) {
    const auto reserve = [&](const Location& location, const Dim& bytes) {
      const Region& region = schedule.regions[location.region];
      if (region.kind != Region::Kind::external && follows_shapes(schedule, region))
        step.reservations.push_back(
            {location.region, location.offset, at_upper_bounds(bytes, sizes)});
    };
    if (step.workspace >= 0) reserve({step.workspace}, schedule.regions[step.workspace].bytes);
    for (std::size_t i = step.locations.size() - step.aliases.size(); i < step.locations.size();
         ++i) {
      if (step.locations[i].region >= 0)
        reserve(step.locations[i], stored_bytes(step.tactics[0].operands[i]));
    }
  }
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
  if (const auto open = std::ranges::find(lives, 0, &Life::bytes); open != lives.end()) {
    share_slots(plan, {open, lives.end()});
    add_reservations(plan.schedule);
    lives.erase(open, lives.end());
  }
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

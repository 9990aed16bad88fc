#include "codegen/cuda/thread_plan.hpp"

#include <bit>

#include "codegen/indices.hpp"
#include "core/integer.hpp"

namespace opweld {
namespace {

constexpr std::int64_t usual_threads = 256;
constexpr std::int64_t most_threads = 512;
constexpr std::int64_t most_cluster = 8;
// Elements of a row that one thread can hold as floats, and still leave room for other blocks.
constexpr std::int64_t most_held = 64;

std::int64_t power_above(std::int64_t count) {
  return static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(count, 1, 1 << 30)));
}

struct Planner {
  const Tactic& t;
  const LoopNest& nest;
  const NestSizes& sizes;
  std::int64_t rows = std::max<std::int64_t>(t.typical(sizes.rows), 1);
  std::int64_t length = std::max<std::int64_t>(t.typical(sizes.row_size), 1);

  // Enough loads in flight to hide the memory's latency.
  std::int64_t usual_steps() const {
    const std::vector<bool> varying = varying_in_row(nest.formula);
    std::int64_t loads = 0;
    for (std::size_t i = 0; i < varying.size(); ++i) {
      if (nest.formula.instructions[i].opcode == Opcode::load &&
          (varying[i] || nest.formula.loops->reduced.empty()))
        ++loads;
    }
    return (sizes.lanes < 4 ? 8 : 4) / (loads > 4 ? 2 : 1);
  }

  bool reads_rows_again() const {
    std::size_t passes = nest.passes().size();
    for (std::size_t i = 0; i < nest.formula.results.size(); ++i)
      passes += nest.is_stored_per_row(i) ? 0 : 1;
    return passes > 1;
  }

  std::int64_t threads_to_fill(std::int64_t per_multiprocessor) const {
    return power_above(ceil_divide(t.multiprocessors() * per_multiprocessor, rows));
  }

  ThreadPlan for_map() const {
    ThreadPlan plan{.lanes = sizes.lanes,
                    .steps = usual_steps() / 2,
                    .along = usual_threads,
                    .is_resident = true};
    while (plan.steps > 1 && length < 4 * plan.steps * usual_threads * t.multiprocessors())
      plan.steps /= 2;
    plan.parts = cdiv(t.upper_bound(sizes.row_size), plan.steps * plan.along);
    return plan;
  }

  ThreadPlan with_across() const {
    ThreadPlan plan{.lanes = sizes.lanes, .steps = usual_steps()};
    const bool has_wide_vectors = nest.runs_across_rows && sizes.lanes >= 4;
    if (nest.has_interleaved_rows)
      plan.across = std::min<std::int64_t>(power_above(rows), has_wide_vectors ? 16 : 32);
    return plan;
  }

  // The longest row that a plan for the typical length should hold, if one can hold them all.
  std::optional<std::int64_t> longest_row() const {
    const std::int64_t longest = t.upper_bound(sizes.row_size).max();
    return longest <= std::max(2 * length, 512 / sizes.lanes)
               ? std::optional(std::max<std::int64_t>(longest, 1))
               : std::nullopt;
  }

  ThreadPlan for_whole_rows() const {
    ThreadPlan plan = with_across();
    const bool rereads = reads_rows_again();
    const std::optional<std::int64_t> longest = longest_row();
    const std::int64_t covered = rereads ? longest.value_or(length) : length;
    const std::int64_t enough = power_above(ceil_divide(covered, plan.steps));
    // A row that is read once needs only as many threads as keep the loads wide and the GPU busy.
    plan.along = rereads ? enough
                         : std::min(enough, std::max<std::int64_t>(plan.across > 1 ? 1 : 32,
                                                                   threads_to_fill(2048)));
    if (plan.across == 1)
      plan.along = std::max(plan.along, std::min<std::int64_t>(power_above(length) / 2, 4));
    plan.along = std::max(plan.along, std::min(threads_to_fill(256), power_above(length)));
    plan.along = std::min(plan.along, most_threads / plan.across);
    plan.groups = std::max<std::int64_t>(usual_threads / plan.across / plan.along, 1);
    while (plan.threads() > 64 && plan.groups > 1 &&
           rows < plan.groups * plan.across * t.multiprocessors())
      plan.groups /= 2;

    std::int64_t cluster = 1;
    const std::int64_t most_steps = std::min<std::int64_t>(most_held / sizes.lanes, 32);
    while (rereads && t.architecture() >= 90 && cluster < most_cluster &&
           covered > cluster * plan.along * most_steps)
      cluster *= 2;
    const std::int64_t steps = ceil_divide(longest.value_or(length), cluster * plan.along);
    plan.is_resident =
        longest && steps <= (rereads ? most_steps : std::max<std::int64_t>(plan.steps, 9));
    if (!plan.is_resident) {
      // With loads of one element, a warp alone takes too many turns over a long row.
      const bool loads_singly = sizes.lanes == 1 && plan.across == 1 && !rereads;
      while (loads_singly && plan.groups > 2 &&
             2 * plan.along * plan.steps <= power_above(length)) {
        plan.along *= 2;
        plan.groups /= 2;
      }
      plan.steps = std::min(plan.steps, ceil_divide(length, plan.along));
      return plan;
    }
    // Whole warps that would have no element are left out.
    if (plan.across == 1 && plan.along > 32)
      plan.along = round_up(ceil_divide(*longest, cluster * steps), 32);
    plan.steps = steps;
    plan.parts = cluster;
    plan.is_clustered = cluster > 1;
    return plan;
  }
};

}  // namespace

ThreadPlan plan_threads(const Tactic& tactic, const LoopNest& nest, const NestSizes& sizes) {
  const Planner planner{tactic, nest, sizes};
  return nest.formula.reduces() || !nest.formula.loops->reduced.empty() ? planner.for_whole_rows()
                                                                        : planner.for_map();
}

std::pair<ThreadPlan, Condition> plan_split_rows(const Tactic& tactic, const LoopNest& nest,
                                                 const NestSizes& sizes) {
  if (!nest.formula.reduces()) return {{}, false};
  const Planner planner{tactic, nest, sizes};
  const ThreadPlan whole = planner.for_whole_rows();
  ThreadPlan plan = planner.with_across();
  plan.along = usual_threads / plan.across;
  const Dim rows = tactic.upper_bound(sizes.rows);
  const Dim length = tactic.upper_bound(sizes.row_size);
  const Dim blocks = max(cdiv(rows, plan.across), 1);
  plan.parts =
      max(min(8 * tactic.multiprocessors() / blocks, cdiv(length, plan.along * plan.steps)), 1);
  // Each part of a later pass reads all the partial results of its rows.
  if (planner.reads_rows_again()) plan.parts = min(plan.parts, 8 * plan.along);
  const Condition is_idle = cdiv(rows, whole.across * whole.groups) * whole.threads() <
                            2 * most_threads * tactic.multiprocessors();
  const Condition is_long = length > 4 * whole.along * whole.steps;
  return {plan, !whole.is_resident && is_idle && is_long && blocks <= 4 * tactic.multiprocessors()};
}

}  // namespace opweld

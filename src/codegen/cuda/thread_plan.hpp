// How a generated kernel shares a LoopNest among its threads.
#pragma once

#include "codegen/loop_nest.hpp"

namespace opweld {

/// A block is `groups` x `along` x `across` threads, where `across` changes fastest. The `along`
/// threads share one row; the others take different rows. `parts` blocks share those rows too.
/// A formula with no reduced loop counts as one long row.
///
///     a row:  | part 0                          | part 1 ...
///             | step 0         | step 1         |
///             | along 0, 1, .. | along 0, 1, .. |      each a vector of `lanes`
struct ThreadPlan {
  std::int64_t lanes = 1;
  std::int64_t steps = 1;  ///< Vectors that a thread reads before it computes.
  std::int64_t across = 1;
  std::int64_t along = 1;
  std::int64_t groups = 1;
  Dim parts = 1;
  /// Whether the steps cover the row, which then stays in registers from one pass to the next.
  bool is_resident = false;
  /// Whether the parts are one cluster. Otherwise each pass is a launch of its own.
  bool is_clustered = false;

  std::int64_t threads() const { return across * along * groups; }
};

/// The sizes that decide a plan, with a vector counted as one element.
struct NestSizes {
  Dim rows;
  Dim row_size;
  std::int64_t lanes = 1;
};

/// A plan that is right for every size, and fast near the typical one.
ThreadPlan plan_threads(const Tactic& tactic, const LoopNest& nest, const NestSizes& sizes);

/// The plan that shares each row among many blocks, and the sizes at which it is the faster.
std::pair<ThreadPlan, Condition> plan_split_rows(const Tactic& tactic, const LoopNest& nest,
                                                 const NestSizes& sizes);

}  // namespace opweld

// How built-in tactics arrange their tensors, and walk them.
#pragma once

#include "kernels/source.hpp"
#include "opweld/tactic.hpp"

namespace opweld {

using Axes = std::vector<std::int64_t>;
using Order = std::vector<int>;

inline const Order channels_last{0, 2, 3, 1};

/// A number of rows, for a kernel's `row_count`. One that depends on the data stays on the device.
struct RowCount {
  RowCount(const Tactic& t, const Dim& rows);
  bool is_counted() const { return !identical(most, exact); }

  Dim exact;
  Dim most;
  Argument counted;
};

/// What a kernel passes to `rounded` for results of this type.
Argument nan_fault(Tactic& t, DType result);

/// At the shapes that are tuned for, or else at large ones.
std::int64_t typical_value(const Tactic& t, const Dim& dim);

Order row_major(std::size_t rank);
/// Row-major, but with one axis moved innermost.
Order with_innermost(std::size_t rank, std::size_t axis);
Shape in_order(const Shape& values, const Order& order);

/// The type in which a kernel counts up to `count`: 32 bits divide far faster.
DType index_type(const Dim& count);

/// Takes x as it is, and has y stored with its axes in the same order, which it returns.
Order follow_order(Tactic& t, std::string_view x = "x");

/// Takes x as it is, and has y channels-last if x is, which it returns. Both have rank 4.
bool follow_channels(Tactic& t);

/// Launches a thread for each `lanes` neighbouring elements of y. It gets the usual arguments, and
/// then `more`: x, y, y's size, x's shape and strides, and y's shape.
void launch_on_pixels(Tactic& t, const Kernel& kernel, std::int64_t lanes,
                      const std::vector<Argument>& more);

/// How many channels can move in one access, after `follow_channels`. It adds the guard.
std::int64_t channel_lanes(Tactic& t);

/// An attribute for the height and the width, of which one number gives both.
Axes pair_attribute(const Arguments& arguments, const char* name, std::int64_t least);

/// Calls `body(index)` for the start of each row of `shape`, on the host's threads.
void for_each_row(const Call& call, const Extents& shape,
                  const std::function<void(const Extents&)>& body);

}  // namespace opweld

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

/// The fault that a kernel raises if it is to store a NaN in this type. Only i8 needs one.
Argument nan_fault(Tactic& t, DType result);

Order row_major(std::size_t rank);
/// Row-major, but with one axis moved innermost.
Order with_innermost(std::size_t rank, std::size_t axis);
Shape in_order(const Shape& values, const Order& order);

/// Takes x as it is, and makes y channels-last if x is. Both have rank 4.
void follow_channels(Tactic& t);

/// An attribute for each of `count` spatial axes, of which one number gives all.
Axes spatial_attribute(const Arguments& arguments, const char* name, std::int64_t least,
                       std::size_t count = 2);

/// Calls `body(index)` for the start of each row of `shape`, on the host's threads.
void for_each_row(const Call& call, const Extents& shape,
                  const std::function<void(const Extents&)>& body);

}  // namespace opweld

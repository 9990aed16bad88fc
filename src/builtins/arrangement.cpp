#include "builtins/arrangement.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/scalar_node.hpp"
#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {

// A kernel reads the low 32 bits of a size, whichever type it has.
RowCount::RowCount(const Tactic& t, const Dim& rows)
    : exact(rows),
      most(symbol_name(rows).empty() || t.upper_bound(rows).max() >= std::int64_t{1} << 31U
               ? rows
               : t.upper_bound(rows)),
      counted(t.on_device(is_counted() ? rows : 0)) {}

Argument nan_fault(Tactic& t, DType result) {
  return result == i8 ? t.fault(nan_refusal) : t.on_device(0);
}

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order with_innermost(std::size_t rank, std::size_t axis) {
  Order order = row_major(rank);
  std::erase(order, axis);
  order.push_back(static_cast<int>(axis));
  return order;
}

Shape in_order(const Shape& values, const Order& order) {
  Shape result;
  for (const int axis : order) result.push_back(values.at(axis));
  return result;
}

void follow_channels(Tactic& t) {
  const TensorDesc x = t.accept("x", Strides::any);
  const bool is_last = identical(x.stride(1), 1) && !identical(x.stride(3), 1);
  t.arrange("y", is_last ? channels_last : row_major(4));
}

Axes spatial_attribute(const Arguments& arguments, const char* name, std::int64_t least,
                       std::size_t count) {
  Axes numbers = arguments.attr<Axes>(name);
  if (numbers.size() == 1) numbers.resize(count, numbers[0]);
  if (numbers.size() != count || std::ranges::min(numbers) < least ||
      std::ranges::max(numbers) > 1 << 20) {
    fail("{} must be one or {} numbers from {} to 2^20, but is {}", name,
         count == 2 ? "two" : std::to_string(count), least, arguments.attr(name));
  }
  return numbers;
}

void for_each_row(const Call& call, const Extents& shape,
                  const std::function<void(const Extents&)>& body) {
  Extents rows = shape;
  const std::int64_t width = shape.empty() ? 1 : std::exchange(rows[shape.size() - 1], 1);
  call.parallel_for(volume(rows), 1 + 4096 / (1 + width),
                    [&](std::int64_t begin, std::int64_t end) {
                      if (begin == end) return;
                      Extents index = rows;
                      for (std::int64_t axis = std::ssize(rows) - 1, rest = begin; axis >= 0;
                           rest /= rows[axis--])
                        index[axis] = rest % rows[axis];
                      for (std::int64_t row = begin; row < end; ++row, advance(index, rows)) {
                        check_interruption();
                        body(index);
                      }
                    });
}

}  // namespace opweld

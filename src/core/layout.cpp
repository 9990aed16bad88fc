#include "core/layout.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/integer.hpp"

namespace opweld {
namespace {

constexpr std::array<LayoutFacts, 11> layouts{{
    {"LINEAR", 0, 1, false},
    {"HWC", 3, 1, false},
    {"DHWC", 4, 1, false},
    {"HWC8", 3, 8, false},
    {"DHWC8", 4, 8, false},
    {"HWC16", 3, 16, false},
    {"CHW2", 3, 2, true},
    {"CHW4", 3, 4, true},
    {"CHW16", 3, 16, true},
    {"CHW32", 3, 32, true},
    {"CDHW32", 4, 32, true},
}};

std::size_t channel_axis(const Shape& shape, const LayoutFacts& facts) {
  if (shape.size() < facts.min_rank) {
    fail("the layout {} needs at least {} axes, but the shape is {}", facts.name, facts.min_rank,
         shape);
  }
  return shape.size() - facts.min_rank;
}

Shape with_padded_channels(Shape shape, const LayoutFacts& facts) {
  Dim& channels = shape[channel_axis(shape, facts)];
  channels = cdiv(channels, facts.lanes) * facts.lanes;
  return shape;
}

}  // namespace

const LayoutFacts& facts_of(Layout layout) { return layouts.at(static_cast<std::size_t>(layout)); }

std::string to_string(Layout layout) { return std::string(facts_of(layout).name); }

Layout parse_layout(std::string_view name) {
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    if (name == layouts[i].name) return static_cast<Layout>(i);
  }
  fail("{} is not a layout; these are: {}", name, join(layouts, ", ", &LayoutFacts::name));
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Extents dense_strides(const Extents& shape) {
  Extents strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = checked_multiply(stride, shape[axis]);
  }
  return strides;
}

Shape ordered_strides(const Shape& shape, const std::vector<int>& order) {
  std::vector<int> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    fail("[{}] is not an order of the axes of {}", join(order, ","), shape);
  }
  Shape strides(shape.size());
  Dim stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return strides;
}

std::vector<int> axis_order(const Shape& strides) {
  const auto size = [&](int axis) {
    const Dim magnitude = strides[axis].max() < 0 ? -strides[axis] : strides[axis];
    return std::pair(magnitude.max(), magnitude.min());
  };
  std::vector<int> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return size(a) > size(b); });
  return order;
}

Shape layout_strides(const Shape& shape, Layout layout) {
  if (layout == Layout::linear) return dense_strides(shape);
  const LayoutFacts& facts = facts_of(layout);
  const auto channel = static_cast<std::ptrdiff_t>(channel_axis(shape, facts));
  if (facts.blocked) {
    Shape blocks = shape;
    blocks[channel] = cdiv(shape[channel], facts.lanes);
    Shape strides = dense_strides(blocks);
    for (Dim& stride : strides) stride = stride * facts.lanes;
    return strides;
  }
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + channel, order.begin() + channel + 1, order.end());
  return ordered_strides(with_padded_channels(shape, facts), order);
}

Dim stored_volume(const Shape& shape, Layout layout) {
  return volume(layout == Layout::linear ? shape : with_padded_channels(shape, facts_of(layout)));
}

bool same_strides(const Shape& shape, const Shape& a, const Shape& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].max() > 1 && !identical(a[axis], b[axis])) return false;
  }
  return true;
}

Shape repeating_strides(const Shape& shape, const Shape& strides, const Shape& whole) {
  Shape result(whole.size() - shape.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_whole =
        !identical(shape[axis], 1) && identical(shape[axis], whole[result.size()]);
    result.push_back(is_whole ? strides[axis] : strides[axis] * (shape[axis] != 1).indicator());
  }
  return result;
}

std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                      const Shape& target) {
  if (same_strides(shape, strides, dense_strides(shape))) return dense_strides(target);
  // From the innermost axis, find each run of axes that acts as one, and the new axes that fill it.
  Shape result(target.size(), 1);
  std::size_t next = target.size();
  for (std::size_t axis = shape.size(); axis > 0;) {
    --axis;
    if (identical(shape[axis], 1)) continue;
    const Dim& unit = strides[axis];
    Dim run = shape[axis];
    while (axis > 0 &&
           (identical(shape[axis - 1], 1) || identical(strides[axis - 1], unit * run))) {
      run = run * shape[--axis];
    }
    for (Dim filled = 1; !identical(filled, run); filled = filled * target[next]) {
      if (next == 0) return std::nullopt;
      result[--next] = unit * filled;
    }
  }
  return result;
}

Extents evaluate(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(bindings));
  return extents;
}

}  // namespace opweld

// Where each element of a symbolic tensor lies.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "opweld/dim.hpp"
#include "opweld/view.hpp"

namespace opweld {

struct LayoutFacts {
  std::string_view name;
  std::size_t min_rank;  ///< The channel axis is this many from the end.
  std::int64_t lanes;    ///< Channels are padded to a multiple of this.
  bool blocked;          ///< Channel c lies in block c / lanes, at lane c % lanes.
};

const LayoutFacts& facts_of(Layout layout);
Layout parse_layout(std::string_view name);

/// Row-major strides.
Shape dense_strides(const Shape& shape);
Extents dense_strides(const Extents& shape);

/// Gapless strides with the axes stored in `order`, outermost first.
Shape ordered_strides(const Shape& shape, const std::vector<int>& order);

/// The axes from outermost to innermost, by the size of these strides.
std::vector<int> axis_order(const Shape& strides);

/// The strides of a layout. Throws if the rank is too small for it.
Shape layout_strides(const Shape& shape, Layout layout);

/// Elements that a gapless tensor takes, with the layout's padding.
Dim stored_volume(const Shape& shape, Layout layout);

/// Whether both sets of strides put every element in the same place.
bool same_strides(const Shape& shape, const Shape& a, const Shape& b);

/// The strides of a tensor that is broadcast to the shape `whole`.
Shape repeating_strides(const Shape& shape, const Shape& strides, const Shape& whole);

/// The strides that show the same elements in another shape, if any do.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                      const Shape& target);

Extents evaluate(const Shape& shape, const Bindings& bindings);

inline bool is_constant(const Shape& dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

inline Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

}  // namespace opweld

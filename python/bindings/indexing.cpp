// Indexing a Value as PyTorch indexes a tensor, where extents may be symbolic.
#include "values.hpp"

namespace opweld::python {
namespace {

std::optional<Dim> to_position(nb::handle object) {
  if (nb::isinstance<Dim>(object)) return nb::cast<Dim>(object);
  const bool has_axes = nb::len(nb::getattr(object, "shape", nb::tuple())) > 0;
  const bool is_bool =
      nb::isinstance<nb::bool_>(object) ||
      std::string_view(nb::str(nb::getattr(object, "dtype", nb::none())).c_str()).ends_with("bool");
  std::int64_t number = 0;
  if (has_axes || is_bool || PyIndex_Check(object.ptr()) == 0 || !nb::try_cast(object, number)) {
    return std::nullopt;
  }
  return number;
}

Value without_axis(const Value& value, int axis) {
  Shape shape = value.shape();
  shape.erase(shape.begin() + axis);
  return value.reshape(shape);
}

Value with_new_axis(const Value& value, int axis) {
  Shape shape = value.shape();
  shape.insert(shape.begin() + axis, 1);
  return value.reshape(shape);
}

Value at_position(const Value& value, int axis, const Dim& position) {
  const Dim stop = select(position == -1, value.dim(axis), position + 1);
  return about(formatted("the index {} of axis {} of {}", position, axis, value),
               [&] { return without_axis(value.slice(axis, position, stop), axis); });
}

// Python's slices stop at the ends of the axis. A slice with a negative step is taken as a forward
// slice of the reversed axis.
Value sliced(Value value, int axis, nb::handle slice) {
  const auto part = [&](const char* name) -> std::optional<Dim> {
    const nb::object given = slice.attr(name);
    std::optional<Dim> position = to_position(given);
    if (!position && !given.is_none()) {
      fail("a slice takes integers and Dims, not {}", nb::inst_name(given).c_str());
    }
    return position;
  };
  const Dim extent = value.dim(axis);
  const std::int64_t step = part("step").value_or(1).value();
  if (step == 0) fail("the step of a slice cannot be 0");
  const auto bound = [&](const char* name, const Dim& otherwise) {
    const std::optional<Dim> given = part(name);
    if (!given) return otherwise;
    const Dim position = select(*given < 0, *given + extent, *given);
    return min(max(step > 0 ? position : extent - 1 - position, 0), extent);
  };
  const Dim start = bound("start", 0);
  const Dim stop = max(bound("stop", extent), start);
  if (step < 0) value = value.graph().call("flip", {value}, {{"axis", axis}});
  if (std::abs(step) == 1 && identical(start, 0) && identical(stop, extent)) return value;
  return value.slice(axis, start, stop,
                     static_cast<int>(std::min<std::int64_t>(std::abs(step), INT32_MAX)));
}

Value gathered(const Value& value, int axis, nb::handle key) {
  const Graph graph = value.graph();
  const Value indices = to_values(graph, {key})[0];
  if (!is_integer(indices.dtype())) {
    fail("an index must hold integers, but is {}; for a mask, use opweld.where", indices);
  }
  const Value wide = graph.call("cast", {indices}, {{"to", "i64"}});
  const std::vector<Value> ends = to_values(graph, {nb::int_(0), nb::cast(value.dim(axis))});
  const Value from_start =
      graph.call("where", {graph.call("less", {wide, ends[0]}), wide + ends[1], wide});
  return graph.call("gather", {value, from_start}, {{"axis", axis}});
}

}  // namespace

Value index_value(const Value& value, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int spare_axes = static_cast<int>(value.shape().size());
  for (const nb::handle part : parts)
    spare_axes -= part.is_none() || part.is(nb::ellipsis()) ? 0 : 1;
  if (spare_axes < 0) fail("{} has too few axes for {} indices", value, parts.size());

  Value result = value;
  int axis = 0;
  bool has_ellipsis = false;
  std::optional<std::pair<int, nb::handle>> tensor_index;
  for (const nb::handle part : parts) {
    if (part.is_none()) {
      result = with_new_axis(result, axis++);
    } else if (part.is(nb::ellipsis())) {
      if (std::exchange(has_ellipsis, true)) fail("an index has at most one ...");
      axis += spare_axes;
    } else if (nb::isinstance<nb::slice>(part)) {
      result = sliced(result, axis++, part);
    } else if (const std::optional<Dim> position = to_position(part)) {
      result = at_position(result, axis, *position);
    } else if (is_term(part) && !tensor_index) {
      tensor_index = {axis++, part};
    } else {
      fail("an index takes integers, slices, None, ... and one tensor of integers, not {}{}",
           is_term(part) ? "a second " : "", nb::inst_name(part).c_str());
    }
  }
  return tensor_index ? gathered(result, tensor_index->first, tensor_index->second) : result;
}

}  // namespace opweld::python

// Constants, and the operators that read or change a shape.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

Results constant_node(const Op& op) {
  if (op.attributes.size() != 1) fail("it must have one attribute");
  const auto& [name, value] = *op.attributes.begin();
  const std::string own(op.node.outputs.at(0));
  if (value->tensor)
    return Item(op.writer.constant(op.stored.load(*value->tensor), own),
                packed_bits(value->tensor->type));
  const auto shape_for = [is_list = name.ends_with('s')](const auto& values) {
    return is_list ? Extents{std::ssize(values)} : Extents{};
  };
  if (name.starts_with("value_int"))
    return op.writer.constant(Tensor::of(shape_for(value->integers), value->integers), own);
  if (name.starts_with("value_float"))
    return op.writer.constant(Tensor::of(shape_for(value->reals), value->reals), own);
  fail("opweld has no strings");
}

Results constant_of_shape(const Op& op) {
  const bool has_value = op.has("value") && op.attribute("value").tensor;
  const Expr element = has_value ? op.writer.constant(op.stored.load(*op.attribute("value").tensor))
                                 : op.writer.number(0, f32);
  return element.reshape({}).broadcast(op.extents(0));
}

Results range(const Op& op) {
  const Expr start = op[0].widened().reshape({});
  const Expr limit = op[1].widened().reshape({});
  const Expr step = op[2].widened().reshape({});
  const Expr count = is_float(step.dtype())
                         ? ((limit - start) / step).call("ceil")
                         : -((start.cast(i64) - limit.cast(i64)) / step.cast(i64));
  Expr result = op.writer.arange(max(op.writer.read_one(count), 0)).cast(step.dtype());
  if (!step.is_all(1)) result = result * step;
  return (start.is_all(0) ? result : result + start).cast(op[0].dtype());
}

Results shape_node(const Op& op) {
  const Shape all = op[0].shape();
  const auto position = [&](std::int64_t axis) {
    return all.begin() +
           std::clamp<std::int64_t>(axis < 0 ? axis + op[0].rank() : axis, 0, op[0].rank());
  };
  const auto first = position(op.integer("start", 0));
  return op.writer.shape({first, std::max(first, position(op.integer("end", op[0].rank())))});
}

// An extent that follows from other extents is taken as it is. One that came from the data may be
// 0 or -1 when the engine runs.
Results reshape(const Op& op) {
  const Expr x = op[0];
  const bool is_from_data = !op[1].numbers();
  Shape shape = op.numbers(1);
  for (int axis = 0; axis < std::ssize(shape) && axis < x.rank() && !op.flag("allowzero"); ++axis) {
    if (is_from_data || shape[axis].is_constant())
      shape[axis] = select(shape[axis] == 0, x.dim(axis), shape[axis]);
  }
  if (!is_from_data) return op.reshaped(x, shape);
  Dim known = 1;
  for (const Dim& extent : shape) known = known * select(extent == -1, 1, extent);
  for (Dim& extent : shape) extent = max(select(extent == -1, x.size() / max(known, 1), extent), 0);
  return x.reshape(shape);
}

Results flatten(const Op& op) {
  const Shape shape = op[0].shape();
  const std::int64_t axis = op.integer("axis", 1);
  const auto middle = shape.begin() + (axis == op[0].rank() ? axis : op[0].axis(axis));
  return op[0].reshape({volume(Shape(shape.begin(), middle)), volume(Shape(middle, shape.end()))});
}

Results squeeze(const Op& op) {
  Expr x = op[0];
  std::vector<bool> goes(x.rank());
  const Axes axes = op.constants_or(1, "axes");
  for (const std::int64_t axis : axes) {
    goes[x.axis(axis)] = true;
    if ((x.dim(axis) == 1).never()) fail("axis {} of {} is not 1", axis, x);
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    if (axes.empty() && !extent.is_constant() && !(extent == 1).never()) {
      // The rank is that for the shapes that are tuned for.
      goes[axis] = extent.evaluate(op.writer.graph().typical) == 1;
      x = op.writer.assume(
          x, goes[axis] ? extent == 1 : extent != 1,
          formatted("Squeeze has no axes, so whether axis {} is 1 must not change", axis));
    }
    if (!goes[axis] && !(axes.empty() && identical(extent, 1))) shape.push_back(extent);
  }
  return x.reshape(shape);
}

Results unsqueeze(const Op& op) {
  Axes axes = op.constants_or(1, "axes");
  for (std::int64_t& axis : axes)
    axis = static_cast<std::int64_t>(axis_index(axis, op[0].rank() + axes.size()));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("its axes repeat");
  Shape shape = op[0].shape();
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return op[0].reshape(shape);
}

Results transpose(const Op& op) {
  Axes order = op[0].axes_from(0);
  std::ranges::reverse(order);
  return op[0].transpose(op.has("perm") ? op.integers("perm") : order);
}

Results expand(const Op& op) {
  Shape shape = op.extents(1);
  const Expr x = op[0];
  if (x.rank() > std::ssize(shape)) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  for (int axis = -x.rank(); axis < 0; ++axis)
    shape.end()[axis] = op.writer.broadcast_extent(shape.end()[axis], x.dim(axis));
  return x.broadcast(shape);
}

Results tile(const Op& op) {
  Expr x = op[0];
  const Shape counts = op.extents(1);
  if (std::ssize(counts) != x.rank()) fail("it needs a count for each axis of {}", x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!identical(counts[axis], 1))
      x = x.unsqueeze(axis)
              .repeat(axis, counts[axis])
              .reshape_axes(axis, 2, {counts[axis] * x.dim(axis)});
  }
  return x;
}

Results concatenate(const Op& op) {
  Exprs parts = op.tensors();
  // PyTorch skips a part of shape [0], whatever the rank of the others.
  std::erase_if(parts, [](const Expr& part) { return identical(part.shape(), {0}); });
  if (parts.empty()) return op[0];
  const int joined = parts[0].axis(op.integer("axis"));
  for (int axis = 0; axis < parts[0].rank(); ++axis) {
    if (axis == joined) continue;
    Dim extent = parts[0].dim(axis);
    for (const Expr& part : parts) extent = op.equal_extent(extent, part.dim(axis));
    for (Expr& part : parts) part = op.fitted(part, axis, extent);
  }
  return concat(parts, joined);
}

Results split(const Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  const Axes stated = op.integers("split");
  Shape sizes = op.optional(1) ? op.extents(1) : Shape(stated.begin(), stated.end());
  if (sizes.empty()) {
    const Dim whole = op[0].dim(axis);
    const auto count = static_cast<std::int64_t>(op.node.outputs.size());
    sizes.assign(count, cdiv(whole, count));
    sizes.back() = whole - sizes[0] * (count - 1);
  }
  return split_into(op[0], axis, sizes);
}

Results depth_to_space(const Op& op) {
  const Expr x = op[0];
  const Dim side = op.count("blocksize");
  const Dim channels = x.dim(1) / (side * side);
  const Expr blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? x.reshape_axes(1, 1, {side, side, channels}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape_axes(1, 1, {channels, side, side}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({x.dim(0), channels, x.dim(2) * side, x.dim(3) * side});
}

Results space_to_depth(const Op& op) {
  const Expr x = op[0];
  const Dim side = op.count("blocksize");
  const Expr blocks = x.reshape_axes(2, 2, {x.dim(2) / side, side, x.dim(3) / side, side});
  const Axes order =
      op.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return blocks.transpose(order).reshape_axes(1, 3, {x.dim(1) * side * side});
}

}  // namespace

Exprs split_into(const Expr& x, std::int64_t axis, const Shape& sizes) {
  Dim whole;
  for (const Dim& size : sizes) whole = whole + size;
  if ((whole == x.dim(axis)).never())
    fail("the sizes {} do not add up to axis {} of {}", sizes, axis, x);
  const Expr exact = x.reshape_axes(x.axis(axis), 1, {whole});
  Exprs parts;
  Dim start;
  for (const Dim& size : sizes) {
    parts.push_back(exact.slice(axis, start, start + size));
    start = start + size;
  }
  return parts;
}

void add_shapes(Translations& table) {
  table.add("Constant", constant_node);
  table.add("ConstantOfShape", constant_of_shape);
  table.add("Range", range);
  table.add("Shape", shape_node);
  table.add("Size", [](const Op& op) { return op.writer.number(op[0].size()); });
  table.add("Identity", [](const Op& op) { return op.inputs; });
  table.add("Reshape", reshape);
  table.add("Flatten", flatten);
  table.add("Squeeze", squeeze,
            "Without `axes`, it removes the axes that are 1 in the tuned shape. A run in which it "
            "would remove other axes is refused");
  table.add("Unsqueeze", unsqueeze);
  table.add("Transpose", transpose);
  table.add("Expand", expand);
  table.add("Tile", tile);
  table.add("Concat", concatenate);
  table.add("Split", split);
  table.add("DepthToSpace", depth_to_space);
  table.add("SpaceToDepth", space_to_depth);
}

}  // namespace opweld::importing

// Slices, pads, gathers and scatters.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// Exporters write this number, or a larger one, to mean "to the end".
constexpr std::int64_t open_end = std::numeric_limits<std::int32_t>::max();

Dim clamped_index(const Dim& index, const Dim& extent, const Dim& low, const Dim& high) {
  if (index.min() >= open_end && extent.min() < open_end) return high;
  if (index.max() <= -open_end && extent.min() < open_end) return min(low, high);
  return min(max(select(index < 0, index + extent, index), low), high);
}

Expr slice_forwards(const Op& op, const Expr& x, int axis, const Dim& first, const Dim& last,
                    std::int64_t step) {
  const Dim extent = x.dim(axis);
  const Dim start = clamped_index(first, extent, 0, extent);
  const Dim stop = max(clamped_index(last, extent, 0, extent), start);
  // `x[:1]` and `x[-1:]` get a constant extent, at the price of refusing an empty input.
  const Dim count = op.axes.filled(stop - start);
  if (count.is_constant() && count.value() > 0 && first.is_constant() && last.is_constant() &&
      std::abs(first.value()) <= op.axes.filled(extent).min()) {
    const Dim end = first + count;
    return x.slice(axis, first, identical(end, 0) ? extent : end, step);
  }
  return x.slice(axis, start, stop, step);
}

Expr slice_axis(const Op& op, const Expr& x, int axis, const Dim& first, const Dim& last,
                const Dim& step) {
  if (identical(step, 0)) fail("a step is 0");
  const auto bounded = [](const Dim& number) {
    return number.is_constant() ? std::clamp(number.value(), -largest_number, largest_number)
                                : number;
  };
  if (step.is_constant() && step.value() > 0)
    return slice_forwards(op, x, axis, bounded(first), bounded(last),
                          std::min(step.value(), open_end));
  const Dim extent = x.dim(axis);
  const Dim top = select(step < 0, extent - 1, extent);
  const Dim start = clamped_index(bounded(first), extent, 0, top);
  const Dim stop = clamped_index(bounded(last), extent, select(step < 0, -1, 0), top);
  if (!step.is_constant())
    return x.gather(
        axis,
        op.writer.arange(max(cdiv(stop - start, select(step == 0, 1, step)), 0)) * step + start);
  const Dim from_end = max(top - start, 0);
  return x.flip(axis).slice(axis, from_end, max(top - stop, from_end),
                            -std::max(step.value(), -open_end));
}

Results slice(const Op& op) {
  const auto given = [&](std::size_t input, const char* name) {
    const Axes stated = op.integers(name);
    return op.optional(input) ? op.numbers(input) : Shape(stated.begin(), stated.end());
  };
  const Shape starts = given(1, "starts");
  const Shape ends = given(2, "ends");
  const Shape steps = op.optional(4) ? op.numbers(4) : Shape(starts.size(), 1);
  Expr x = op[0];
  Axes axes = op.constants_or(3, "axes");
  for (std::size_t i = axes.empty() ? 0 : starts.size(); i < starts.size(); ++i)
    axes.push_back(static_cast<std::int64_t>(i));
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != starts.size())
    fail("its starts, ends, axes and steps differ in number");
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(op, x, x.axis(axes[i]), starts[i], ends[i], steps[i]);
  return x;
}

Expr pad_from_inside(const Expr& given, std::int64_t axis, const Dim& before, const Dim& after,
                     std::string_view mode) {
  const Expr x = given.pad(axis, min(before, 0), min(after, 0), 0);
  if (before.max() <= 0 && after.max() <= 0) return x;
  const Dim extent = x.dim(axis);
  const Expr places = x.writer().arange(extent + max(before, 0) + max(after, 0)) - max(before, 0);
  if (mode == "edge") return x.gather(axis, places.clamp(0, extent - 1));
  if (mode == "wrap") return x.gather(axis, places % extent);
  return x.gather(axis,
                  -(places % max(2 * extent - 2, 1) - (extent - 1)).call("abs") + (extent - 1));
}

// The built-in operator fuses with its neighbours in every mode.
std::optional<Expr> built_in_pad(const Op& op, const Shape& before, const Shape& after,
                                 std::string_view mode, const Expr& filling) {
  const Expr x = op[0];
  if (mode == "wrap" || !is_model_float(x.dtype()) || !filling.is_constant()) return std::nullopt;
  Axes pads;
  for (int axis = x.rank(); axis-- > 0;) {
    for (const Dim& count : {before[axis], after[axis]}) {
      if (!count.is_constant() || count.value() < 0 ||
          (mode == "reflect" && count.value() > 0 && (x.dim(axis) <= count).always()))
        return std::nullopt;
      pads.push_back(count.value());
    }
  }
  if (std::ranges::count(pads, 0) == std::ssize(pads)) return x;
  return x.call("pad", {{"pads", pads},
                        {"mode", mode == "edge" ? "replicate" : std::string(mode)},
                        {"value", filling.reals()[0]}});
}

Results pad(const Op& op) {
  Expr x = op[0];
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Axes stated = op.integers("pads");
  const Shape pads = op.optional(1) ? op.numbers(1) : Shape(stated.begin(), stated.end());
  const Axes axes = op.optional(3) ? op.constants(3) : x.axes_from(0);
  if (pads.size() != 2 * axes.size())
    fail("it needs two pads for each of {} axes, not {}", axes.size(), pads);
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[x.axis(axes[i])] = pads[i];
    after[x.axis(axes[i])] = pads[axes.size() + i];
  }
  const bool has_value = op.optional(2) && !identical(op[2].size(), 0);
  const Expr filling = has_value ? op[2].reshape({}) : Element(op.real("value", 0)).beside(x);
  if (const std::optional<Expr> padded = built_in_pad(op, before, after, mode, filling))
    return *padded;
  for (int axis = 0; axis < x.rank(); ++axis)
    x = mode == "constant" ? x.pad(axis, before[axis], after[axis], filling)
                           : pad_from_inside(x, axis, before[axis], after[axis], mode);
  return x;
}

Results center_crop_pad(const Op& op) {
  Expr x = op[0];
  const Shape sizes = op.extents(1);
  const Axes axes = op.has("axes") ? op.integers("axes") : x.axes_from(0);
  if (sizes.size() != axes.size()) fail("it needs a size for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim before = select(growth < 0, -(-growth / 2), growth / 2);
    x = x.pad(axes[i], before, growth - before, 0);
  }
  return x;
}

Results gather(const Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  const std::optional<Shape> known = identical(op[1].size(), 1) ? op[1].numbers() : std::nullopt;
  if (!known || !((*known)[0].is_constant() || (*known)[0].min() >= 0))
    return op[0].gather(axis, op[1]);
  return op[0].at(axis, (*known)[0]).reshape_axes(op[0].axis(axis), 0, op[1].shape());
}

// The row of each tuple of `indices`, when the axes of `x` that they index are made one. The first
// `batch` axes are those of `indices` itself.
Expr rows_of_tuples(const Expr& x, const Expr& indices, int batch, int width) {
  if (batch == 0 && width == 1) return indices.at(-1, 0);
  Shape shape = indices.shape();
  shape.pop_back();
  const Shape leading(shape.begin(), shape.begin() + batch);
  Expr rows = x.writer()
                  .arange(volume(leading))
                  .reshape(leading)
                  .reshape_axes(batch, 0, Shape(shape.size() - batch, 1));
  for (int i = 0; i < width; ++i)
    rows = rows * x.dim(batch + i) + checked_indices(indices.at(-1, i), x.dim(batch + i));
  return rows.broadcast(shape);
}

int tuple_width(const Expr& x, const Expr& indices, std::int64_t batch) {
  const Dim width = indices.dim(-1);
  if (batch < 0 || batch >= indices.rank() || !width.is_constant() ||
      width.value() > x.rank() - batch)
    fail("the indices {} do not fit {}", indices, x);
  return static_cast<int>(width.value());
}

Expr with_rows(const Expr& x, int axes) {
  const Shape shape = x.shape();
  return x.reshape_axes(0, axes, {volume(Shape(shape.begin(), shape.begin() + axes))});
}

Results gather_nd(const Op& op) {
  const int width = tuple_width(op[0], op[1], op.integer("batch_dims", 0));
  const auto batch = static_cast<int>(op.integer("batch_dims", 0));
  Expr indices = op[1];
  for (int axis = 0; axis < batch; ++axis) indices = op.fitted(indices, axis, op[0].dim(axis));
  return with_rows(op[0], batch + width).gather(0, rows_of_tuples(op[0], indices, batch, width));
}

Expr scattered(const Op& op, const Expr& x, const Expr& indices, const Expr& updates,
               std::int64_t axis) {
  const auto with = [&](std::string_view reduction, const Expr& target, const Expr& values) {
    return op.writer.call(
        "scatter", {target, indices, values.reshape(indices.shape())},
        {{"axis", axis}, {"reduction", std::string(reduction)}, {"from_end", true}});
  };
  const std::string_view reduction =
      op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean") return with(reduction, x, updates);
  const DType wide = is_float(x.dtype()) ? f64 : i64;
  const Expr one = op.writer.number(1, wide);
  return (with("add", x.cast(wide), updates.cast(wide)) /
          with("add", one.broadcast(x.shape()), one.broadcast(indices.shape())))
      .cast(x.dtype());
}

Results scatter_nd(const Op& op) {
  const int width = tuple_width(op[0], op[1], 0);
  const Expr rows = with_rows(op[0], width);
  const Expr places = rows_of_tuples(op[0], op[1], 0, width).flatten();
  Shape shape = rows.shape();
  shape[0] = places.size();
  return scattered(op, rows, places.along(0, rows.rank()).broadcast(shape), op[2], 0)
      .reshape(op[0].shape());
}

Results scatter_elements(const Op& op) {
  return scattered(op, op[0], op[1], op[2], op.integer("axis", 0));
}

Results tensor_scatter(const Op& op) {
  const Expr update = op[1];
  const int axis = update.axis(op.integer("axis", -2));
  Expr places = op.writer.arange(update.dim(axis)).along(axis, update.rank());
  if (op.optional(2)) places = places + op[2].along(0, update.rank());
  if (op.choice("mode", {"linear", "circular"}) == "circular") places = places % op[0].dim(axis);
  return op.writer.call("scatter", {op[0], places.broadcast(update.shape()), update},
                        {{"axis", axis}});
}

Results reverse_sequence(const Op& op) {
  const Expr x = op[0];
  const int time = x.axis(op.integer("time_axis", 0));
  const Expr steps = op.writer.arange(x.dim(time)).along(time, x.rank());
  const Expr lengths = op[1].along(x.axis(op.integer("batch_axis", 1)), x.rank());
  const Expr places = (steps < lengths).choose(lengths - steps - 1, steps);
  return op.writer.call("take_along_axis", {x, places.broadcast(x.shape())}, {{"axis", time}});
}

// For each element of the last two axes, its column less its row.
Expr diagonals(const Expr& x) {
  return x.writer().arange(x.dim(-1)) - x.writer().arange(x.dim(-2)).unsqueeze(1);
}

Results triangle(const Op& op) {
  const Expr k = op.optional(1) ? op[1].reshape({}) : op.writer.number(0);
  return (op.flag("upper", true) ? diagonals(op[0]) >= k : diagonals(op[0]) <= k).choose(op[0], 0);
}

Results one_hot(const Op& op) {
  const Dim depth = op.extent(1);
  const Expr indices = op[0].cast(i64).unsqueeze(op.integer("axis", -1));
  const Expr classes =
      op.writer.arange(depth).along(indices.axis(op.integer("axis", -1)), indices.rank());
  return ((op.opset < 11 ? indices : (indices < 0).choose(indices + depth, indices)) == classes)
      .choose(op[2].at(0, 1), op[2].at(0, 0));
}

}  // namespace

Expr checked_indices(const Expr& indices, const Dim& extent) {
  return indices.writer().arange(extent).gather(0, indices);
}

void add_indexing(Translations& table) {
  table.add("Slice", slice,
            "On a free axis, `x[:1]` and `x[-1:]` are an error if the axis is empty");
  table.add("Pad", pad);
  table.add("CenterCropPad", center_crop_pad);
  table.add("Gather", gather);
  table.add("GatherElements", [](const Op& op) {
    return op.writer.call("take_along_axis", {op[0], op[1]},
                          {{"axis", op.integer("axis", 0)}, {"from_end", true}});
  });
  table.add("GatherND", gather_nd);
  constexpr const char* order =
      "On a GPU, updates with the same index are applied in no fixed order";
  table.add("Scatter", scatter_elements, order);
  table.add("ScatterElements", scatter_elements, order);
  table.add("ScatterND", scatter_nd, order);
  table.add("TensorScatter", tensor_scatter);
  table.add("ReverseSequence", reverse_sequence);
  table.add("Trilu", triangle);
  table.add("EyeLike", [](const Op& op) {
    return (diagonals(op[0]) == op.integer("k", 0)).cast(op.type("dtype", op[0].dtype()));
  });
  table.add("OneHot", one_hot);
}

}  // namespace opweld::importing

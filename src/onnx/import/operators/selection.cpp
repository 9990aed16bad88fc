// Operators that choose or order elements by their values.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// The index along each axis of `shape`, of places in its row-major order.
Exprs coordinates_of(Expr places, const Shape& shape) {
  Exprs coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = axis > 0 ? places % shape[axis] : places;
    places = places / shape[axis];
  }
  return coordinates;
}

Results nonzero(const Op& op) {
  const Expr places = op.writer.nonzero(op[0]);
  return op[0].rank() == 0 ? op.writer.zeros({0, places.size()}, i64)
                           : stack(coordinates_of(places, op[0].shape()), 0);
}

Results compress(const Op& op) {
  const Expr x = op.has("axis") ? op[0] : op[0].flatten();
  return x.gather(op.integer("axis", 0), op.writer.nonzero(op[1]));
}

Results top_k(const Op& op) {
  const Dim count = op.optional(1) ? op.extent(1) : op.integer("k");
  return op.writer.call_all(
      "topk", {op[0], op.writer.shape({count})},
      {{"axis", op.integer("axis", -1)}, {"largest", op.flag("largest", true)}});
}

Expr sorting_order(const Expr& x, bool descends = false) {
  return x.writer().call_all("sort", {x}, {{"descending", descends}})[1];
}

// Where each index stands in `order`.
Expr inverse_of(const Expr& order) {
  return order.writer().call("scatter", {order, order, order.writer().arange(order.size())});
}

// Sorts the slices, and keeps the first of each run of equal ones.
Results unique(const Op& op) {
  constexpr std::int64_t max_slice = 1024;
  const Expr x = op.has("axis") ? op[0] : op[0].flatten();
  const int axis = x.axis(op.integer("axis", 0));
  Shape others = x.shape();
  const Dim count = std::exchange(others[axis], 1);
  const Dim width = volume(others);
  if (!width.is_constant() || width.value() > max_slice)
    fail("each slice of {} must have a constant size, up to {}", x, max_slice);
  const Expr rows = x.move_axis(axis, 0).reshape({count, width});
  const Expr positions = op.writer.arange(count);
  Expr order = positions;
  for (std::int64_t column = width.value(); column-- > 0;)
    order = order.gather(0, sorting_order(rows.at(1, column).gather(0, order)));

  const Expr sorted = rows.gather(0, order);
  const Expr previous = sorted.gather(0, positions - 1);
  const Expr differs = (sorted != previous) & ~(sorted.call("is_nan") & previous.call("is_nan"));
  const Expr starts_run = differs.reduce("reduce_max", {1}) | (positions == 0);
  const Expr starts = op.writer.nonzero(starts_run);
  Expr firsts = order.gather(0, starts);
  Expr runs = (starts_run.cast(i64).call("cumsum") - 1).gather(0, inverse_of(order));
  Expr counts = starts.pad(0, -1, 1, count) - starts;
  if (!op.flag("sorted", true)) {
    const Expr by_first = sorting_order(firsts);
    firsts = firsts.gather(0, by_first);
    counts = counts.gather(0, by_first);
    runs = inverse_of(by_first).gather(0, runs);
  }
  return {x.gather(axis, firsts), firsts, runs, counts};
}

Results non_max_suppression(const Op& op) {
  const Expr scores = op[1];
  Expr boxes = op.fitted(op.fitted(op[0], 0, scores.dim(0)), 1, scores.dim(2));
  if (op.flag("center_point_box")) {
    const Expr centres = boxes.slice(2, 0, 2);
    const Expr halves = boxes.slice(2, 2, 4) * 0.5;
    boxes = concat({centres - halves, centres + halves}, 2);
  }
  const auto setting = [&](std::size_t input, double otherwise, DType dtype) {
    return op.optional(input)
               ? op[input].reshape({})
               : op.writer.constant(Tensor::of<double>({}, {otherwise}).converted(dtype));
  };
  const Expr order = sorting_order(scores, true);
  // No score is at or below a threshold of NaN.
  const Expr is_kept = op.writer.call("suppress", {boxes, scores, order, setting(2, 0, i64),
                                                   setting(3, 0, f32), setting(4, NAN, f32)});
  const Expr places =
      op.writer.nonzero(op.writer.call("take_along_axis", {is_kept, order}, {{"axis", 2}}));
  Exprs coordinates = coordinates_of(places, scores.shape());
  coordinates[2] = order.flatten().gather(0, places);
  return stack(coordinates, 1);
}

Expr index_of_largest(const Expr& given, std::int64_t axis, bool keeps_axis) {
  const bool is_listed = is_float(given.dtype()) || given.dtype() == i32;
  return (is_listed ? given : given.as_signed().cast(i64))
      .call("argmax", {{"axis", axis}, {"keep_axes", keeps_axis}});
}

Results index_of_extreme(const Op& op, const Expr& x) {
  const std::int64_t axis = op.integer("axis", 0);
  const bool keeps_axis = op.flag("keepdims", true);
  if (!op.flag("select_last_index")) return index_of_largest(x, axis, keeps_axis);
  return -index_of_largest(x.flip(axis), axis, keeps_axis) + (x.dim(axis) - 1);
}

// How often each of [count, length] `grams` occurs in the last axis of `x`, with up to `skips`
// elements between its own.
Expr gram_counts(const Expr& x, const Expr& grams, std::int64_t skips) {
  const std::int64_t length = grams.dim(1).value();
  Exprs counts;
  for (std::int64_t step = 1; step <= (length > 1 ? skips + 1 : 1); ++step) {
    const Expr starts = x.writer().arange(max(x.dim(-1) - (length - 1) * step, 0));
    const Expr windows = x.gather(-1, starts.unsqueeze(1) + x.writer().arange(length) * step);
    counts.push_back(
        (windows.unsqueeze(-2) == grams).reduce("reduce_min", {-1}).cast(f32).sum({-2}));
  }
  return stack(counts, 0).sum({0});
}

Results term_frequencies(const Op& op) {
  constexpr std::int64_t most_skips = 1024;
  const auto listed = [&](const auto& values) {
    return op.writer.constant(Tensor::of({std::ssize(values)}, values));
  };
  const Axes& places = op.attribute("ngram_indexes").integers;
  const Expr pool = listed(op.attribute("pool_int64s").integers);
  Axes bounds = op.integers("ngram_counts");
  bounds.push_back(pool.size().value());
  const std::int64_t skips = op.integer("max_skip_count");
  if (places.empty() || skips < 0 || skips > most_skips)
    fail("it needs n-grams, and 0 to {} skips", most_skips);

  Exprs counts;
  for (std::int64_t length = 1; length < std::ssize(bounds); ++length) {
    const Expr grams = op.reshaped(pool.slice(0, bounds[length - 1], bounds[length]), {-1, length});
    const bool is_counted =
        length >= op.count("min_gram_length") && length <= op.count("max_gram_length");
    counts.push_back(gram_counts(op[0].cast(i64), grams, skips) * (is_counted ? 1 : 0));
  }
  const Expr all = concat(counts, -1);
  Shape shape = all.shape();
  shape.back() = Dim(std::ranges::max(places)) + 1;
  Expr y = op.writer.call("scatter",
                          {op.writer.zeros(shape, f32), listed(places).broadcast(all.shape()), all},
                          {{"axis", -1}, {"reduction", "add"}});
  const std::string_view mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = y.with("minimum", 1);
  return mode != "TF" && op.has("weights") ? y * listed(op.attribute("weights").reals) : y;
}

}  // namespace

void add_selection(Translations& table) {
  table.add("TfIdfVectorizer", term_frequencies, "The input must be integers, not strings");
  table.add("NonZero", nonzero);
  table.add("Compress", compress);
  table.add("TopK", top_k);
  table.add("Unique", unique,
            "With `axis`, each slice must have a constant number of elements, up to 1024");
  table.add("NonMaxSuppression", non_max_suppression);
  table.add("ArgMax", [](const Op& op) { return index_of_extreme(op, op[0]); });
  table.add("ArgMin", [](const Op& op) {
    return index_of_extreme(op, is_float(op[0].dtype()) ? -op[0] : ~op[0]);
  });
}

}  // namespace opweld::importing

// Reductions, running totals, softmaxes and the losses that are made of them.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

using Reducer = std::function<Expr(const Expr& x, const Axes& axes, bool keeps_axes)>;

void add_reduction(Translations& table, const char* name, Reducer reducer) {
  table.add(name, [reducer = std::move(reducer)](const Op& op) {
    Axes axes = op.constants_or(1, "axes");
    if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = op[0].axes_from(0);
    return reducer(op[0], axes, op.flag("keepdims", true)).cast(op[0].dtype());
  });
}

Expr as_real(const Expr& x) { return is_float(x.dtype()) ? x.widened() : x.cast(f64); }

// What is subtracted before taking exponentials.
Expr finite_or_zero(const Expr& peak) { return peak.call("is_inf").choose(0, peak); }

Expr log_sum_exp(const Expr& given, const Axes& axes, bool keeps_axes) {
  const Expr x = as_real(given);
  const Expr peak = finite_or_zero(x.reduce("reduce_max", axes, true));
  const Expr logarithm = (x - peak).call("exp").sum(axes, keeps_axes).call("log");
  return logarithm + peak.reshape(logarithm.shape());
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  const Expr peak = a.with("maximum", b);
  return peak + (a == b).choose(0, -(a - b).call("abs")).call("exp").call("log1p");
}

// A Hillis-Steele scan: iteration k combines every element with the one 2^k places before it.
Expr running_total(const Op& op, const Expr& x, std::int64_t axis,
                   const std::function<Expr(const Expr&, const Expr&)>& join) {
  Dim iterations;
  for (std::int64_t reach = 1; reach < std::min(x.dim(axis).max(), largest_number); reach *= 2)
    iterations = iterations + (x.dim(axis) > reach).indicator();
  const auto body = [&](const Dim& iteration, const Exprs& totals) {
    const Expr earlier =
        op.writer.arange(x.dim(axis)) - op.writer.number(1).with("shift_left", iteration);
    const Expr joined = join(totals[0].gather(axis, earlier.with("maximum", 0)), totals[0]);
    return BodyResults{{(earlier >= 0).along(x.axis(axis), x.rank()).choose(joined, totals[0])}};
  };
  return op.writer.loop(iterations, true, {x}, body)[0];
}

Results cumulative(const Op& op, bool is_product) {
  const std::int64_t axis = op.constant(1);
  Expr x = op.flag("reverse") ? op[0].flip(axis) : op[0];
  if (op.flag("exclusive")) x = x.pad(axis, 1, -1, is_product ? 1 : 0);
  if (is_product) {
    x = running_total(op, x.widened(), axis, [](const Expr& a, const Expr& b) { return a * b; });
  } else {
    x = (is_float(x.dtype()) || x.dtype() == i32 ? x : x.cast(i64))
            .call("cumsum", {{"axis", axis}});
  }
  return (op.flag("reverse") ? x.flip(axis) : x).cast(op[0].dtype());
}

Expr hardmax(const Expr& x, std::int64_t axis) {
  const Expr largest = x.call("argmax", {{"axis", axis}, {"keep_axes", true}});
  return (x.writer().arange(x.dim(axis)).along(x.axis(axis), x.rank()) == largest).cast(x.dtype());
}

// Before opset 13, these work on all the axes from `axis` on together.
void add_normalizer(Translations& table, const char* name,
                    Expr (*function)(const Expr&, std::int64_t), std::string_view limit = "") {
  const auto translate = [function](const Op& op) {
    const Expr x = op[0];
    if (op.opset >= 13) return function(x, op.integer("axis", -1));
    const Shape shape = x.shape();
    const int axis = x.axis(op.integer("axis", 1));
    return function(x.reshape_axes(axis, x.rank() - axis,
                                   {volume(Shape(shape.begin() + axis, shape.end()))}),
                    -1)
        .reshape(shape);
  };
  table.add(name, translate, limit);
}

Expr likelihood_loss(const Op& op, const Expr& logarithms) {
  const Expr is_counted = op.has("ignore_index")
                              ? op[1] != op.integer("ignore_index")
                              : op.writer.number(1, boolean).broadcast(op[1].shape());
  const Expr labels = is_counted.choose(op[1], 0);
  const Expr weights = is_counted.choose(
      op.optional(2) ? op[2].widened().gather(0, labels) : op.writer.number(1, logarithms.dtype()),
      0);
  const Expr chosen =
      op.writer.call("take_along_axis", {logarithms, labels.unsqueeze(1)}, {{"axis", 1}})
          .reshape(labels.shape());
  const Expr losses = is_counted.choose(-chosen * weights, 0);
  const std::string_view reduction = op.choice("reduction", {"mean", "sum", "none"});
  const Expr total = reduction == "none" ? losses : losses.sum(losses.axes_from(0));
  return (reduction == "mean" ? total / weights.sum(weights.axes_from(0)) : total)
      .cast(op[0].dtype());
}

Results cross_entropy_loss(const Op& op) {
  const Expr logarithms = log_softmax(op[0].widened(), 1);
  return {likelihood_loss(op, logarithms), logarithms.cast(op[0].dtype())};
}

}  // namespace

Expr softmax(const Expr& x, std::int64_t axis) {
  if (is_model_float(x.dtype())) return x.call("softmax", {{"axis", axis}});
  const Expr weights = (x - finite_or_zero(x.reduce("reduce_max", {axis}, true))).call("exp");
  const Expr total = weights.sum({axis}, true);
  return (total == 0).choose(0, weights / total);
}

Expr log_softmax(const Expr& x, std::int64_t axis) {
  if (is_model_float(x.dtype())) return x.call("log_softmax", {{"axis", axis}});
  const Expr shifted = x - x.reduce("reduce_max", {axis}, true);
  const Expr ties = (shifted == 0).cast(x.dtype()).sum({axis}, true) - 1;
  const Expr rest = (shifted == 0).choose(0, shifted.call("exp")).sum({axis}, true);
  return shifted - (rest + ties).call("log1p");
}

void add_reductions(Translations& table) {
  constexpr std::pair<const char*, const char*> plain[] = {{"ReduceSum", "reduce_sum"},
                                                           {"ReduceProd", "reduce_product"},
                                                           {"ReduceMean", "reduce_mean"},
                                                           {"ReduceMax", "reduce_max"},
                                                           {"ReduceMin", "reduce_min"}};
  for (const auto& [name, builtin] : plain)
    add_reduction(table, name, [builtin = builtin](const Expr& x, const Axes& axes, bool keeps) {
      return x.reduce(builtin, axes, keeps);
    });
  add_reduction(table, "ReduceL1", [](const Expr& x, const Axes& axes, bool keeps) {
    return x.call("abs").sum(axes, keeps);
  });
  add_reduction(table, "ReduceSumSquare", [](const Expr& x, const Axes& axes, bool keeps) {
    return x.widened().with("pow", 2).sum(axes, keeps);
  });
  add_reduction(table, "ReduceL2", [](const Expr& x, const Axes& axes, bool keeps) {
    return as_real(x).with("pow", 2).sum(axes, keeps).call("sqrt");
  });
  add_reduction(table, "ReduceLogSum", [](const Expr& x, const Axes& axes, bool keeps) {
    return as_real(x).sum(axes, keeps).call("log");
  });
  add_reduction(table, "ReduceLogSumExp", log_sum_exp);

  table.add("CumSum", [](const Op& op) { return cumulative(op, false); });
  table.add("CumProd", [](const Op& op) { return cumulative(op, true); });
  table.add("LogCumSumExp", [](const Op& op) {
    return running_total(op, op[0].widened(), op.integer("axis", 0), log_add_exp)
        .cast(op[0].dtype());
  });

  add_normalizer(table, "Softmax", softmax, "A row that is all -inf gives zeros, not NaN");
  add_normalizer(table, "LogSoftmax", log_softmax);
  add_normalizer(table, "Hardmax", hardmax);
  table.add("NegativeLogLikelihoodLoss",
            [](const Op& op) { return likelihood_loss(op, op[0].widened()); });
  table.add("SoftmaxCrossEntropyLoss", cross_entropy_loss);
}

}  // namespace opweld::importing

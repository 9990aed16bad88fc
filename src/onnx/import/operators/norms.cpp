#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

struct Moments {
  Moments(const Expr& given, const Axes& axes, bool is_centred) : centred(given.widened()) {
    if (is_centred) {
      mean = centred.mean(axes, true);
      centred = centred - mean;
    }
    variance = (centred * centred).mean(axes, true);
  }

  Expr inverse_deviation(double epsilon) const { return (variance + epsilon).call("rsqrt"); }

  Expr centred;
  Expr mean;
  Expr variance;
};

Results layer_norm(const Op& op, bool is_centred) {
  const int first = op[0].axis(op.integer("axis", -1));
  const double epsilon = op.real("epsilon", 1e-5);
  const Expr y = normalized(op, is_centred ? "layer_norm" : "rms_norm", op[0], first, op[1],
                            op.optional(2), epsilon);
  if (!op.wants(1) && !op.wants(2)) return y;
  const Moments moments(op[0], op[0].axes_from(first), is_centred);
  const DType stash = op.type("stash_type", f32);
  const Expr inverse = moments.inverse_deviation(epsilon).cast(stash);
  return is_centred ? Results{y, moments.mean.cast(stash), inverse} : Results{y, inverse};
}

Expr group_norm(const Op& op, const Dim& groups, const Expr& weight, const Expr& bias) {
  const Expr x = op.fitted(op[0], 1, op.equal_extent(op[0].dim(1), weight.dim(0)));
  const double epsilon = op.real("epsilon", 1e-5);
  if (is_model_float(x.dtype()) && groups.is_constant())
    return op.writer.call("group_norm", {x, weight, bias},
                          {{"groups", groups.value()}, {"epsilon", epsilon}});
  const Expr grouped = x.reshape_axes(1, 1, {groups, x.dim(1) / max(groups, 1)});
  const Moments moments(grouped, grouped.axes_from(2), true);
  const Expr unit = (moments.centred * moments.inverse_deviation(epsilon)).reshape(x.shape());
  return (unit * weight.along(1, x.rank()) + bias.along(1, x.rank())).cast(x.dtype());
}

// In opset 18, the weight and the bias have a number for each group.
Results group_normalization(const Op& op) {
  const Dim groups = op.count("num_groups");
  const Dim members = op.opset < 21 && identical(op[1].size(), groups) ? op[0].dim(1) / groups : 1;
  return group_norm(op, groups, op[1].repeat(0, members), op[2].repeat(0, members));
}

Results batch_normalization(const Op& op) {
  if (op.flag("training_mode")) fail("it is in training mode");
  const Expr x = op[0];
  const double epsilon = op.real("epsilon", 1e-5);
  if (is_model_float(x.dtype()) && x.rank() > 1 && op[1].rank() == 1) {
    return op.writer.call("batch_norm",
                          {op.fitted(x, 1, op[1].dim(0)), op[1].cast(x.dtype()),
                           op[2].cast(x.dtype()), op[3].cast(f32), op[4].cast(f32)},
                          {{"epsilon", epsilon}});
  }
  const auto own = [&](std::size_t input) {
    return (op[input].rank() == 1 && x.rank() > 1 ? op[input].along(1, x.rank()) : op[input])
        .cast(x.widened().dtype());
  };
  return ((x.widened() - own(3)) * (own(4) + epsilon).call("rsqrt") * own(1) + own(2))
      .cast(x.dtype());
}

Results mean_variance_normalization(const Op& op) {
  const Axes axes = op.has("axes") ? op.integers("axes") : Axes{0, 2, 3};
  const Moments moments(op[0], axes.empty() ? op[0].axes_from(0) : axes, true);
  return (moments.centred / (moments.variance.call("sqrt") + op.real("epsilon", 1e-9)))
      .cast(op[0].dtype());
}

Results lp_normalization(const Op& op) {
  const Expr x = op[0].widened();
  const Axes axes{op.integer("axis", -1)};
  if (op.count("p", 2) > 2) fail("p must be 1 or 2");
  const Expr norm =
      op.count("p", 2) == 1 ? x.call("abs").sum(axes, true) : (x * x).sum(axes, true).call("sqrt");
  return (norm == 0).choose(0, x / norm).cast(op[0].dtype());
}

Results local_response_normalization(const Op& op) {
  const Expr x = op[0].widened();
  const std::int64_t size = op.count("size");
  const Expr squares = (x * x)
                           .pad(1, (size - 1) / 2, size / 2, 0)
                           .call("unfold", {{"axis", 1}, {"size", size}})
                           .mean({-1});
  return (x * (squares * op.real("alpha", 1e-4) + op.real("bias", 1))
                  .with("pow", -op.real("beta", 0.75)))
      .cast(op[0].dtype());
}

}  // namespace

Expr normalized(const Op& op, std::string_view builtin, const Expr& given, int first,
                const Expr& weight, const Expr& bias, double epsilon) {
  const bool is_per_column =
      first + 1 == given.rank() && weight.rank() == 1 && !(weight.size() == 1).always();
  const Expr x =
      is_per_column ? op.fitted(given, -1, op.equal_extent(given.dim(-1), weight.dim(0))) : given;
  const Shape shape = x.shape();
  const Shape row(shape.begin() + first, shape.end());
  const auto fits = [&](const Expr& each) {
    return !each || (each.dtype() == x.dtype() && identical(each.shape(), row));
  };
  if (is_model_float(x.dtype()) && fits(weight) && fits(bias)) {
    const Expr rows = x.reshape_axes(first, x.rank() - first, {volume(row)});
    return op.writer
        .call(builtin, {rows, weight.flatten(), bias ? bias.flatten() : bias},
              {{"epsilon", epsilon}})
        .reshape(shape);
  }
  const Moments moments(x, x.axes_from(first), builtin == "layer_norm");
  const Expr y = moments.centred * moments.inverse_deviation(epsilon) * weight;
  return (bias ? y + bias : y).cast(weight.dtype());
}

void add_norms(Translations& table) {
  table.add("LayerNormalization", [](const Op& op) { return layer_norm(op, true); });
  for (const char* name : {"RMSNormalization", "SimplifiedLayerNormalization"})
    table.add(name, [](const Op& op) { return layer_norm(op, false); });
  table.add("GroupNormalization", group_normalization);
  table.add("InstanceNormalization",
            [](const Op& op) { return group_norm(op, op[1].dim(0), op[1], op[2]); });
  table.add("BatchNormalization", batch_normalization, "Training mode is refused");
  table.add("MeanVarianceNormalization", mean_variance_normalization);
  table.add("LpNormalization", lp_normalization);
  table.add("LRN", local_response_normalization);
}

}  // namespace opweld::importing

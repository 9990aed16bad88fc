// Norms of [batch, channels, ...], with a weight and a bias for each channel.
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

Dim places_of(const TensorDesc& x) { return volume({x.shape().begin() + 2, x.shape().end()}); }

void require_channels(Signature& s, std::initializer_list<std::string> names) {
  const TensorDesc x = s.input("x");
  s.require(x.rank() >= 2, "x must be [batch, channels, ...]");
  s.require(s.input("weight").dtype() == x.dtype() && s.input("bias").dtype() == x.dtype(),
            "weight and bias must have the type of x");
  for (const std::string& name : names)
    s.require(s.input(name).shape() == Shape{x.dim(1)},
              name + " must have a number for each channel of x");
}

void group_norm_formula(Indices& f) {
  const auto groups = f.attr<std::int64_t>("groups");
  Shape extents = f.input("x").shape();
  const Dim members = extents[1] / groups;
  extents[1] = members;
  extents.insert(extents.begin() + 1, groups);
  Order reduced = row_major(extents.size());
  reduced.erase(reduced.begin(), reduced.begin() + 2);
  Shape at = f.over(extents, reduced);
  at[2] = at[1] * members + at[2];
  at.erase(at.begin() + 1);

  const Scalar x = f.load("x", at);
  const Scalar centred = x - row_mean(x);
  const Scalar scale = rsqrt(row_mean(centred * centred) + f.attr<float>("epsilon"));
  f.store("y", at, centred * scale * f.load("weight", {at[1]}) + f.load("bias", {at[1]}));
}

void batch_norm_formula(Indices& f) {
  const Shape at = f.over(f.output_shape("y"));
  const auto own = [&](const char* name) { return f.load(name, {at[1]}); };
  const Scalar scale = own("weight") * rsqrt(own("variance") + f.attr<float>("epsilon"));
  f.store("y", at, (f.load("x", at) - own("mean")) * scale + own("bias"));
}

// ONNX's own GroupNormalization changed its meaning between opsets, so it is spelled out, in f32.
std::string group_norm_in_onnx(OnnxForm& f) {
  const TensorDesc x = f.input("x");
  const auto groups = f.attr<std::int64_t>("groups");
  const auto reshaped = [&](const std::string& tensor, const Shape& shape) {
    return f.node("Reshape", {tensor, f.numbers(shape)}, {{"allowzero", 1}});
  };
  const auto mean_of = [&](const std::string& tensor) {
    return f.node("ReduceMean", {tensor, f.numbers({2})});
  };
  const std::string grouped =
      reshaped(f.cast(f.tensor("x"), f32), {x.dim(0), groups, x.dim(1) / groups * places_of(x)});
  const std::string centred = f.node("Sub", {grouped, mean_of(grouped)});
  const std::string variance = f.node(
      "Add", {mean_of(f.node("Mul", {centred, centred})), f.scalar(f.attr<float>("epsilon"), f32)});
  const std::string unit =
      f.cast(reshaped(f.node("Div", {centred, f.node("Sqrt", {variance})}), x.shape()), x.dtype());
  Shape channels(x.rank(), 1);
  channels[1] = x.dim(1);
  return f.node("Add", {f.node("Mul", {unit, reshaped(f.tensor("weight"), channels)}),
                        reshaped(f.tensor("bias"), channels)});
}

std::string batch_norm_in_onnx(OnnxForm& f) {
  std::vector<std::string> inputs;
  for (const char* name : {"x", "weight", "bias", "mean", "variance"}) {
    inputs.push_back(f.input(name).dtype() == f32 ? f.tensor(name) : f.cast(f.tensor(name), f32));
  }
  const std::string y = f.node("BatchNormalization", inputs, {{"epsilon", f.attr("epsilon")}});
  return f.output().dtype == f32 ? y : f.cast(y, f.output().dtype);
}

Declaration declare_channel_norm(PackBuilder& pack, const char* name, OnnxWriter write) {
  return with_onnx(write, pack.op(name))
      .input("x", model_floats())
      .input("weight", model_floats())
      .input("bias", model_floats())
      .attr<float>("epsilon", 1e-5F)
      .output_like("y", "x");
}

}  // namespace

void declare_channel_norms(PackBuilder& pack) {
  const ExampleInput x{"x", {some("batch", 2), 12, some("height", 30), 17}};
  declare_channel_norm(pack, "group_norm", group_norm_in_onnx)
      .doc("Normalises each group of channels in each image, then scales and shifts each channel.")
      .attr<int>("groups")
      .shapes([](Signature& s) {
        require_channels(s, {"weight", "bias"});
        const int groups = s.attr<int>("groups");
        s.require(groups > 0 && s.input("x").dim(1) % std::max(groups, 1) == 0,
                  "groups must divide the channels of x");
      })
      .formula(group_norm_formula)
      .example({x, {"weight", {12}}, {"bias", {12}}}, {{"groups", 3}});

  declare_channel_norm(pack, "batch_norm", batch_norm_in_onnx)
      .doc("Normalises each channel by a known mean and variance, then scales and shifts it.")
      .input("mean", {f32})
      .input("variance", {f32})
      .shapes([](Signature& s) {
        require_channels(s, {"weight", "bias", "mean", "variance"});
      })
      .formula(batch_norm_formula)
      .example({x, {"weight", {12}}, {"bias", {12}}, {"mean", {12}}, {"variance", {12}, 0.5, 2}});
}

}  // namespace opweld

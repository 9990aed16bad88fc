// Norms of [batch, channels, ...], with a weight and a bias for each channel.
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "embedded/channel_norms.cu.hpp"
#include "operator/onnx_form.hpp"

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

// Whether the channels are innermost. Either way, x and y are gapless.
bool arrange_channels(Tactic& t) {
  const TensorDesc x = t.accept("x", Strides::any);
  const bool is_last = identical(x.stride(1), 1);
  for (const char* name : {"x", "y"})
    t.arrange(name, is_last ? with_innermost(x.rank(), 1) : row_major(x.rank()));
  return is_last;
}

// One channel of one image.
template <class T>
class Plane {
 public:
  Plane(const Call& call, bool is_last, std::int64_t image, std::int64_t channel)
      : call_(call), channel_(channel) {
    const View& x = call.input("x");
    places_ = x.size() / x.dim(0) / x.dim(1);
    step_ = is_last ? x.dim(1) : 1;
    start_ = image * x.dim(1) * places_ + channel * (is_last ? 1 : places_);
  }

  template <class Term>
  double mean_of(const Term& term) const {
    const T* x = call_.input("x").template as<T>() + start_;
    double sum = 0;
    for (std::int64_t i = 0; i < places_; ++i) sum += term(static_cast<float>(x[i * step_]));
    return sum / static_cast<double>(places_);
  }

  void normalise(double mean, double variance) const {
    const double scale = call_.input("weight").get(channel_) /
                         std::sqrt(variance + call_.template attr<float>("epsilon"));
    const double bias = call_.input("bias").get(channel_);
    const T* x = call_.input("x").template as<T>() + start_;
    T* y = call_.output("y").template as<T>() + start_;
    for (std::int64_t i = 0; i < places_; ++i)
      y[i * step_] =
          T(static_cast<float>((static_cast<float>(x[i * step_]) - mean) * scale + bias));
  }

 private:
  const Call& call_;
  std::int64_t channel_;
  std::int64_t places_ = 0;
  std::int64_t step_ = 0;
  std::int64_t start_ = 0;
};

template <class T>
void normalise_group(const Call& call, bool is_last, std::int64_t image, std::int64_t first,
                     std::int64_t members) {
  const auto mean_of = [&](const auto& term) {
    double sum = 0;
    for (std::int64_t c = first; c < first + members; ++c)
      sum += Plane<T>(call, is_last, image, c).mean_of(term);
    return sum / static_cast<double>(members);
  };
  const double mean = mean_of([](double value) { return value; });
  const double variance = mean_of([&](double value) { return (value - mean) * (value - mean); });
  for (std::int64_t c = first; c < first + members; ++c)
    Plane<T>(call, is_last, image, c).normalise(mean, variance);
}

void group_norm_on_cpu(Tactic& t) {
  t.callback([is_last = arrange_channels(t)](const Call& call) {
    const View& x = call.input("x");
    const auto groups = call.attr<std::int64_t>("groups");
    const std::int64_t members = x.dim(1) / groups;
    with_model_float(x.dtype, [&]<class T>(T) {
      for_each_row(call, {x.dim(0), groups, x.size() / x.dim(0) / groups}, [&](const Extents& at) {
        normalise_group<T>(call, is_last, at[0], at[1] * members, members);
      });
    });
  });
}

void batch_norm_on_cpu(Tactic& t) {
  t.callback([is_last = arrange_channels(t)](const Call& call) {
    const View& x = call.input("x");
    with_model_float(x.dtype, [&]<class T>(T) {
      for_each_row(
          call, {x.dim(0), x.dim(1), x.size() / x.dim(0) / x.dim(1)}, [&](const Extents& at) {
            Plane<T>(call, is_last, at[0], at[1])
                .normalise(call.input("mean").get(at[1]), call.input("variance").get(at[1]));
          });
    });
  });
}

void group_norm_on_cuda(Tactic& t) {
  const TensorDesc x = t.input("x");
  const auto groups = t.attr<std::int64_t>("groups");
  t.guard(x.dim(1) / groups * places_of(x) < std::int64_t{1} << 32U);
  t.kernel("group_norm", x.dtype(), arrange_channels(t))
      .source(with_device_parts(embedded::channel_norms_cu))
      .grid(select(x.size() > 0, x.dim(0) * groups, 0))
      .block(1024)
      .args(x, t.input("weight"), t.input("bias"), t.output("y"), x.dim(1), places_of(x), groups,
            t.attr("epsilon"));
}

void batch_norm_on_cuda(Tactic& t) {
  const TensorDesc x = t.input("x");
  t.kernel("batch_norm", x.dtype(), arrange_channels(t), index_type(x.size()))
      .source(with_device_parts(embedded::channel_norms_cu))
      .grid(cdiv(x.size(), 256))
      .block(256)
      .args(x, t.input("weight"), t.input("bias"), t.input("mean"), t.input("variance"),
            t.output("y"), x.size(), x.dim(1), places_of(x), t.attr("epsilon"));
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
      .cpu("planes", group_norm_on_cpu)
      .cuda("block_per_group", group_norm_on_cuda)
      .example({x, {"weight", {12}}, {"bias", {12}}}, {{"groups", 3}});

  declare_channel_norm(pack, "batch_norm", batch_norm_in_onnx)
      .doc("Normalises each channel by a known mean and variance, then scales and shifts it.")
      .input("mean", {f32})
      .input("variance", {f32})
      .shapes([](Signature& s) {
        require_channels(s, {"weight", "bias", "mean", "variance"});
      })
      .cpu("planes", batch_norm_on_cpu)
      .cuda("elements", batch_norm_on_cuda)
      .example({x, {"weight", {12}}, {"bias", {12}}, {"mean", {12}}, {"variance", {12}, 0.5, 2}});
}

}  // namespace opweld

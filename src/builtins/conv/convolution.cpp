#include "builtins/conv/convolution.hpp"

#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"
#include "codegen/indexed.hpp"
#include "codegen/tactics.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

void conv_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const TensorDesc weight = s.input("weight");
  const Convolution c(s);
  activation_of(s);
  s.require(x.rank() == 4 && weight.rank() == 4 && weight.dtype() == x.dtype(),
            "x and weight must have 4 axes and one type");
  const Dim inputs = c.is_transposed ? weight.dim(0) : weight.dim(1) * c.groups;
  s.require(inputs == x.dim(1) && weight.dim(0) % c.groups == 0 && weight.size() > 0,
            c.is_transposed ? "weight must be [in, out / groups, height, width] for x"
                            : "weight must be [out, in / groups, height, width] for x");
  Shape shape{x.dim(0), c.is_transposed ? weight.dim(1) * c.groups : weight.dim(0)};
  for (const int i : {0, 1}) {
    const Dim span = (weight.dim(2 + i) - 1) * c.dilation[i] + 1 - 2 * c.padding[i];
    shape.push_back(c.is_transposed ? (x.dim(2 + i) - 1) * c.stride[i] + span + c.output_padding[i]
                                    : (x.dim(2 + i) - span) / c.stride[i] + 1);
    s.require(shape.back() > 0 && x.dim(2 + i) > 0, "x is too small for weight");
  }
  if (const TensorDesc bias = s.input("bias"))
    s.require(bias.shape() == Shape{shape[1]} && bias.dtype() == x.dtype(),
              "bias does not fit weight");
  if (const TensorDesc residual = s.input("residual")) {
    s.require(residual.shape() == shape && residual.dtype() == x.dtype(),
              formatted("residual must be {}{}", x.dtype(), shape));
  }
  s.output("y", x.dtype(), shape);
}

void conv_by_cudnn(Tactic& t) {
  arrange_channels_last(t);
  const std::optional<LibraryEpilogue> epilogue = library_epilogue(activated_epilogue(t, 1));
  if (!epilogue || epilogue == LibraryEpilogue::gelu) return t.guard(false);
  convolve_with_cudnn(t, Convolution(t), epilogue == LibraryEpilogue::relu);
}

void conv_formula(Indices& f) {
  const Convolution c(f);
  const Shape& x = f.input("x").shape();
  const Shape& weight = f.input("weight").shape();
  const Shape& y = f.output_shape("y");
  const Dim inputs = x[1] / c.groups;
  const Dim outputs = max(y[1] / c.groups, 1);
  const Shape at = f.over({y[0], y[1], y[2], y[3], inputs, weight[2], weight[3]}, {4, 5, 6});
  const Dim group = c.groups == 1 ? 0 : at[1] / outputs;
  Shape from{at[0], group * inputs + at[4]};
  Condition is_inside = true;
  for (const int i : {0, 1}) {
    const Dim reach = at[5 + i] * c.dilation[i] - c.padding[i];
    from.push_back(c.is_transposed ? (at[2 + i] - reach) / c.stride[i]
                                   : at[2 + i] * c.stride[i] + reach);
    if (c.is_transposed) is_inside = is_inside && (at[2 + i] - reach) % c.stride[i] == 0;
    is_inside = is_inside && from.back() >= 0 && from.back() < x[2 + i];
  }
  const Shape tap = c.is_transposed ? Shape{from[1], at[1] - group * outputs, at[5], at[6]}
                                    : Shape{at[1], at[4], at[5], at[6]};
  const Shape place(at.begin(), at.begin() + 4);
  Scalar sum = row_sum(f.load("x", from, is_inside) * f.load("weight", tap));
  if (f.input("bias")) sum = sum + f.load("bias", {at[1]});
  f.store("y", place, f.input("residual") ? sum + f.load("residual", place) : sum);
}

// Generated code is the fastest for a depthwise convolution, and the last resort for any other.
void conv_by_formula(Tactic& t, Access access) {
  const bool is_own = is_depthwise(t).always();
  if (access == Access::vectors && !is_own) return t.guard(false);
  if (access == Access::elements) t.last_resort();
  arrange_channels_last(t, is_own ? Order{1, 2, 3, 0} : channels_last);
  const Epilogue epilogue = activated_epilogue(t, 1);
  const Tactic::State& state = t.state();
  if (state.result.guard.never()) return;
  launch_formula(
      t,
      with_epilogue(
          t, indexed_formula(state.schema, state.request, state.signature.outputs, conv_formula),
          epilogue),
      access);
}

std::string conv_in_onnx(OnnxForm& f) {
  const Convolution c(f);
  Attributes attributes{{"strides", c.stride},
                        {"dilations", c.dilation},
                        {"group", c.groups},
                        {"pads", {c.padding[0], c.padding[1], c.padding[0], c.padding[1]}}};
  if (c.is_transposed) attributes["output_padding"] = c.output_padding;
  std::vector inputs{f.tensor("x"), f.tensor("weight")};
  if (f.input("bias")) inputs.push_back(f.tensor("bias"));
  const std::string y = f.node(c.is_transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  return activated_in_onnx(f, f.input("residual") ? f.node("Add", {y, f.tensor("residual")}) : y,
                           f.output().dtype);
}

}  // namespace

Convolution::Convolution(const Arguments& arguments)
    : ConvolutionGeometry{pair_attribute(arguments, "stride", 1),
                          pair_attribute(arguments, "padding", 0),
                          pair_attribute(arguments, "dilation", 1),
                          pair_attribute(arguments, "output_padding", 0),
                          arguments.attr<int>("groups"),
                          arguments.attr<bool>("transposed")} {
  if (groups < 1) fail("groups must be 1 or more, but is {}", groups);
  for (const int i : {0, 1}) {
    if (output_padding[i] >= (is_transposed ? stride[i] : 1))
      fail("output_padding needs transposed, and must be less than the stride");
  }
}

Condition is_depthwise(const Tactic& t) {
  const Dim groups = Convolution(t).groups;
  return groups > 1 && t.input("x").dim(1) == groups && t.output("y").dim(1) == groups;
}

void arrange_channels_last(Tactic& t, const Order& weight) {
  t.arrange("x", channels_last);
  t.arrange("weight", weight);
  if (t.input("residual")) t.arrange("residual", channels_last);
  t.arrange("y", channels_last);
}

void declare_convolution(PackBuilder& pack) {
  const Dim batch = some("batch", 2);
  const Dim height = some("height", 12, 5);
  const auto x = [&](int channels) { return ExampleInput{"x", {batch, channels, height, 9}}; };
  const auto weight = [](const Shape& shape) { return ExampleInput{"weight", shape, -0.3, 0.3}; };
  const Declaration op = with_onnx(conv_in_onnx, pack.op("conv2d"))
                             .trait(Trait::channels_last)
                             .trait(Trait::absorbs_epilogue);
  op.doc(
        "activation(x convolved with weight + bias + residual), as PyTorch's conv2d or "
        "conv_transpose2d.")
      .input("x", model_floats())
      .input("weight", model_floats())
      .optional_input("bias", model_floats())
      .optional_input("residual", model_floats())
      .attr<Axes>("stride", {1})
      .attr<Axes>("padding", {0})
      .attr<Axes>("dilation", {1})
      .attr<int>("groups", 1)
      .attr<bool>("transposed", false)
      .attr<Axes>("output_padding", {0})
      .attr<std::string>("activation", "none")
      .attr<bool>("tf32", false)
      .output("y")
      .shapes(conv_shapes)
      .cpu("reference", convolve_plainly)
      .cpu("onednn", convolve_by_gemms)
      .cpu("windows", convolve_windows)
      .cpu("winograd", convolve_by_winograd)
      .cpu("depthwise", convolve_depthwise)
      .cuda("cudnn", conv_by_cudnn)
      .cuda("depthwise", [](Tactic& t) { conv_by_formula(t, Access::vectors); })
      .cuda("elements", [](Tactic& t) { conv_by_formula(t, Access::elements); });
  add_hopper_tactics(op, [](Tactic& t) {
    arrange_channels_last(t);
    return HopperGemm{activated_epilogue(t, 1), t.input("residual"), {}, Convolution(t)};
  });
  op.example({x(8), weight({16, 8, 3, 2}), {"bias", {16}}},
             {{"stride", {2, 1}}, {"dilation", {1, 2}}, {"padding", {1, 2}}})
      .example({{"x", {1, 8, some("many", 137, 135), 63}}, weight({192, 8, 1, 1})})
      .example(
          {x(40), weight({88, 40, 3, 3}), {"bias", {88}}, {"residual", {batch, 88, height, 9}}},
          {{"padding", Axes{1}}, {"activation", "relu"}})
      .example({{"x", {2, 3, some("side", 45, 3), 23}}, weight({5, 3, 3, 3})},
               {{"padding", {0, 2}}, {"activation", "gelu"}})
      .example({x(3), weight({5, 3, 1, 1}), {"bias", {5}}})
      .example({x(4), weight({6, 2, 3, 2})},
               {{"groups", 2}, {"stride", {2, 1}}, {"dilation", {1, 2}}, {"padding", {0, 2}}})
      .example({x(8), weight({8, 1, 3, 3}), {"bias", {8}}}, {{"groups", 8}, {"activation", "relu"}})
      .example({x(8), weight({8, 3, 3, 4}), {"bias", {3}}}, {{"transposed", true},
                                                             {"stride", Axes{2}},
                                                             {"padding", Axes{1}},
                                                             {"output_padding", {1, 0}},
                                                             {"activation", "relu"}});
}

}  // namespace opweld

#include "builtins/conv/convolution.hpp"

#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"
#include "codegen/indexed.hpp"
#include "codegen/tactics.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// `quantized_conv2d` has a scale, and no residual.
bool is_quantized(const Arguments& arguments) { return size_of(arguments.input("x").dtype()) == 1; }

bool has_residual(const Arguments& arguments) {
  return !is_quantized(arguments) && arguments.input("residual");
}

template <int Spatial>
void conv_shapes(Signature& s) {
  const DType dtype = s.input("x").dtype();
  const Shape shape = convolution_shape(s, Spatial, dtype);
  if (const TensorDesc residual = s.input("residual")) {
    s.require(residual.shape() == shape && residual.dtype() == dtype,
              formatted("residual must be {}{}", dtype, shape));
  }
  s.output("y", dtype, shape);
}

void conv_by_cudnn(Tactic& t) {
  arrange_channels_last(t);
  const std::optional<LibraryEpilogue> epilogue = library_epilogue(activated_epilogue(t, 1));
  if (!epilogue || epilogue == LibraryEpilogue::gelu) return t.guard(false);
  convolve_with_cudnn(t, Convolution(t), epilogue == LibraryEpilogue::relu);
}

void store_convolution(Indices& f, Activation activation) {
  const Convolution c(f);
  const Shape& x = f.input("x").shape();
  const Shape& weight = f.input("weight").shape();
  const Shape& y = f.output_shape("y");
  const Dim inputs = x[1] / c.groups;
  const Dim outputs = max(y[1] / c.groups, 1);
  // The loops are y's axes, then the group's input channels, and then the filter's taps.
  const auto rank = static_cast<int>(y.size());
  Shape extents = y;
  extents.push_back(inputs);
  extents.insert(extents.end(), weight.begin() + 2, weight.end());
  Order summed = row_major(extents.size());
  summed.erase(summed.begin(), summed.begin() + rank);
  const Shape at = f.over(extents, summed);
  const Dim group = c.groups == 1 ? 0 : at[1] / outputs;
  Shape from{at[0], group * inputs + at[rank]};
  Shape tap = c.is_transposed ? Shape{from[1], at[1] - group * outputs} : Shape{at[1], at[rank]};
  Condition is_inside = true;
  for (int i = 0; i < rank - 2; ++i) {
    const Dim reach = tap.emplace_back(at[rank + 1 + i]) * c.dilation[i] - c.padding[i];
    from.push_back(c.is_transposed ? (at[2 + i] - reach) / c.stride[i]
                                   : at[2 + i] * c.stride[i] + reach);
    if (c.is_transposed) is_inside = is_inside && (at[2 + i] - reach) % c.stride[i] == 0;
    is_inside = is_inside && from.back() >= 0 && from.back() < x[2 + i];
  }
  const Shape place(at.begin(), at.begin() + rank);
  const auto widened = [&](const Scalar& value) {
    return is_quantized(f) ? cast(value, f32) : value;
  };
  Scalar sum = row_sum(widened(f.load("x", from, is_inside)) * widened(f.load("weight", tap)));
  if (is_quantized(f))
    sum = sum * f.load("scale", f.input("scale").rank() > 0 ? Shape{at[1]} : Shape{});
  if (f.input("bias")) sum = sum + f.load("bias", {at[1]});
  f.store("y", place, activation(has_residual(f) ? sum + f.load("residual", place) : sum));
}

void conv_formula(Indices& f) {
  store_convolution(f, [](const Scalar& sum) { return sum; });
}

// Generated code is the fastest for a depthwise convolution, and competes for a small one on single
// pixels, as in a squeeze-and-excitation. For any other it is the last resort.
void conv_by_formula(Tactic& t, Access access) {
  const bool is_own = is_depthwise(t).always();
  const TensorDesc x = t.input("x");
  const bool is_small = !is_quantized(t) && identical(x.dim(2) * x.dim(3), 1) &&
                        t.input("weight").size().max() <= 1 << 17;
  if (access == Access::vectors && !is_own) return t.guard(false);
  if (access == Access::elements && !is_small) t.last_resort();
  arrange_channels_last(t, is_own ? Order{1, 2, 3, 0} : channels_last);
  const Epilogue epilogue = activated_epilogue(t, 1);
  const TacticState& state = state_of(t);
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
  Axes pads = c.padding;
  pads.insert(pads.end(), c.padding.begin(), c.padding.end());
  Attributes attributes{
      {"strides", c.stride}, {"dilations", c.dilation}, {"group", c.groups}, {"pads", pads}};
  if (c.is_transposed) attributes["output_padding"] = c.output_padding;
  std::vector inputs{f.tensor("x"), f.tensor("weight")};
  if (f.input("bias")) inputs.push_back(f.tensor("bias"));
  const std::string y = f.node(c.is_transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  return activated_in_onnx(f, f.input("residual") ? f.node("Add", {y, f.tensor("residual")}) : y,
                           f.output().dtype);
}

Axes conv_attribute(const Arguments& arguments, const char* name, std::int64_t least) {
  return spatial_attribute(arguments, name, least, arguments.input("x").rank() - 2);
}

template <int Spatial>
Declaration declare_conv(PackBuilder& pack) {
  return with_geometry(with_onnx(conv_in_onnx, pack.op(formatted("conv{}d", Spatial))))
      .doc(formatted("activation(x convolved with weight + bias + residual), as PyTorch's conv{0}d "
                     "or conv_transpose{0}d.",
                     Spatial))
      .input("x", model_floats())
      .input("weight", model_floats())
      .optional_input("bias", model_floats())
      .optional_input("residual", model_floats())
      .template attr<std::string>("activation", "none")
      .template attr<bool>("tf32", false)
      .output("y")
      .shapes(conv_shapes<Spatial>);
}

// An engine makes each of these a conv2d.
void declare_other_ranks(PackBuilder& pack) {
  const auto formula = [](Indices& f) { store_convolution(f, activation_of(f)); };
  declare_conv<1>(pack).formula(formula).example(
      {{"x", {2, 4, some("width", 40, 5)}}, {"weight", {6, 2, 3}}, {"bias", {6}}},
      {{"groups", 2}, {"stride", Axes{2}}});
  declare_conv<3>(pack).formula(formula).example(
      {{"x", {1, 2, some("depth", 5, 2), 4, 5}}, {"weight", {2, 3, 2, 2, 3}}},
      {{"transposed", true}, {"stride", {2, 1, 1}}});
}

}  // namespace

Convolution::Convolution(const Arguments& arguments)
    : ConvolutionGeometry{conv_attribute(arguments, "stride", 1),
                          conv_attribute(arguments, "padding", 0),
                          conv_attribute(arguments, "dilation", 1),
                          conv_attribute(arguments, "output_padding", 0),
                          arguments.attr<int>("groups"),
                          arguments.attr<bool>("transposed")} {
  if (groups < 1) fail("groups must be 1 or more, but is {}", groups);
  for (std::size_t i = 0; i < stride.size(); ++i) {
    if (output_padding[i] >= (is_transposed ? stride[i] : 1))
      fail("output_padding needs transposed, and must be less than the stride");
  }
}

Shape convolution_shape(Signature& s, int spatial, DType result) {
  const TensorDesc x = s.input("x");
  const TensorDesc weight = s.input("weight");
  s.require(x.rank() == 2 + spatial && weight.rank() == x.rank() && weight.dtype() == x.dtype(),
            formatted("x and weight must have {} axes and one type", 2 + spatial));
  const Convolution c(s);
  activation_of(s);
  const Dim inputs = c.is_transposed ? weight.dim(0) : weight.dim(1) * c.groups;
  constexpr std::array windows{"width", "height, width", "depth, height, width"};
  s.require(inputs == x.dim(1) && weight.dim(0) % c.groups == 0 && weight.size() > 0,
            formatted("weight must be [{} / groups, {}] for x",
                      c.is_transposed ? "in, out" : "out, in", windows[spatial - 1]));
  Shape shape{x.dim(0), c.is_transposed ? weight.dim(1) * c.groups : weight.dim(0)};
  for (int i = 0; i < spatial; ++i) {
    const Dim span = (weight.dim(2 + i) - 1) * c.dilation[i] + 1 - 2 * c.padding[i];
    shape.push_back(c.is_transposed ? (x.dim(2 + i) - 1) * c.stride[i] + span + c.output_padding[i]
                                    : (x.dim(2 + i) - span) / c.stride[i] + 1);
    s.require(shape.back() > 0 && x.dim(2 + i) > 0, "x is too small for weight");
  }
  if (const TensorDesc bias = s.input("bias"))
    s.require(bias.shape() == Shape{shape[1]} && bias.dtype() == result,
              "bias does not fit weight");
  return shape;
}

Declaration with_geometry(const Declaration& op) {
  return op.attr<Axes>("stride", {1})
      .attr<Axes>("padding", {0})
      .attr<Axes>("dilation", {1})
      .attr<int>("groups", 1)
      .attr<bool>("transposed", false)
      .attr<Axes>("output_padding", {0});
}

void convolve_by_elements(Tactic& t) { conv_by_formula(t, Access::elements); }

Condition is_depthwise(const Tactic& t) {
  const Dim groups = Convolution(t).groups;
  return groups > 1 && t.input("x").dim(1) == groups && t.output("y").dim(1) == groups;
}

void arrange_channels_last(Tactic& t, const Order& weight) {
  t.arrange("x", channels_last);
  t.arrange("weight", weight);
  if (has_residual(t)) t.arrange("residual", channels_last);
  t.arrange("y", channels_last);
}

void declare_convolution(PackBuilder& pack) {
  const Dim batch = some("batch", 2);
  const Dim height = some("height", 12, 5);
  const auto x = [&](int channels) { return ExampleInput{"x", {batch, channels, height, 9}}; };
  const auto weight = [](const Shape& shape) { return ExampleInput{"weight", shape, -0.3, 0.3}; };
  declare_other_ranks(pack);
  const Declaration op = declare_conv<2>(pack);
  op.trait(Trait::channels_last)
      .trait(Trait::absorbs_epilogue)
      .cpu("reference", convolve_plainly)
      .cpu("patches", convolve_by_gemms)
      .cpu("windows", convolve_windows)
      .cpu("winograd", convolve_by_winograd)
      .cpu("depthwise", convolve_depthwise)
      .cuda("cudnn", conv_by_cudnn)
      .cuda("depthwise", [](Tactic& t) { conv_by_formula(t, Access::vectors); })
      .cuda("planes", convolve_planes)
      .cuda("elements", convolve_by_elements);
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
      .example({x(192), weight({96, 64, 3, 1}), {"bias", {96}}}, {{"groups", 3}})
      .example({x(8), weight({8, 1, 3, 3}), {"bias", {8}}}, {{"groups", 8}, {"activation", "relu"}})
      .example({x(8), weight({8, 3, 3, 4}), {"bias", {3}}}, {{"transposed", true},
                                                             {"stride", Axes{2}},
                                                             {"padding", Axes{1}},
                                                             {"output_padding", {1, 0}},
                                                             {"activation", "relu"}});
}

}  // namespace opweld

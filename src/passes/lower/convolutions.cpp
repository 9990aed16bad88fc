// Every convolution becomes a `conv2d`, which has the fast kernels.
#include "graph/writer.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

constexpr std::array<std::pair<const char*, std::int64_t>, 4> geometry{
    {{"stride", 1}, {"dilation", 1}, {"padding", 0}, {"output_padding", 0}}};

// A convolution's node, as something to make another of.
struct Convolver {
  explicit Convolver(const Match& match)
      : writer(match.editor, match.root),
        node(match.root),
        x(writer[node.input("x")]),
        weight(writer[node.input("weight")]),
        attributes(node.attributes) {}

  std::int64_t setting(const char* name, int axis) const {
    const auto numbers = node.attributes.at(name).as<Axes>();
    return numbers[numbers.size() == 1 ? 0 : axis];
  }

  Expr convolve(const Expr& image, const Expr& filters, const Expr& bias,
                const Expr& residual = {}) {
    return writer.call("conv2d", {image, filters, bias, residual}, attributes);
  }

  Writer writer;
  const GraphData::Node& node;
  Expr x;
  Expr weight;
  Attributes attributes;
};

Outcome as_one_row(const Match& match) {
  Convolver c(match);
  for (const auto& [name, neutral] : geometry)
    c.attributes[name] = Axes{neutral, c.setting(name, 0)};
  const Expr residual = c.writer[c.node.input("residual")];
  return c.writer.replace_with(c.convolve(c.x.unsqueeze(2), c.weight.unsqueeze(2),
                                          c.writer[c.node.input("bias")],
                                          residual ? residual.unsqueeze(2) : residual));
}

// Each depth of the result is an image, whose channels are those of every depth that its filter
// reaches.
Outcome as_stacked_images(const Match& match) {
  Convolver c(match);
  if (!c.weight.dim(2).is_constant()) return declined("the depth of its filters is not a constant");
  const std::int64_t taps = c.weight.dim(2).value();
  const std::int64_t stride = c.setting("stride", 0);
  const std::int64_t padding = c.setting("padding", 0);
  const bool is_transposed = c.attributes.at("transposed").as<bool>();
  Expr x = c.x;
  if (is_transposed) {
    // Along the depth, it is a plain convolution with the filter reversed, of x with zeros between
    // its slices.
    const std::int64_t margin = (taps - 1) * c.setting("dilation", 0) - padding;
    x = x.unsqueeze(3)
            .pad(3, 0, stride - 1, 0)
            .reshape_axes(2, 2, {x.dim(2) * stride})
            .pad(2, margin, margin + c.setting("output_padding", 0) - (stride - 1), 0);
  } else {
    x = x.pad(2, padding, padding, 0);
  }
  const Expr windows = x.call("unfold", {{"axis", 2},
                                         {"size", taps},
                                         {"step", is_transposed ? 1 : stride},
                                         {"dilation", c.setting("dilation", 0)}});
  const Dim depth = windows.dim(2);
  const Expr images = windows.transpose({0, 2, 3, 4, 1, 5})
                          .reshape({x.dim(0) * depth, x.dim(3), x.dim(4), x.dim(1) * taps})
                          .move_axis(3, 1);
  const Expr filters =
      is_transposed ? c.weight.flip(2).move_axis(2, 1).reshape_axes(0, 2, {c.weight.dim(0) * taps})
                    : c.weight.reshape_axes(1, 2, {c.weight.dim(1) * taps});
  for (const auto& [name, neutral] : geometry)
    c.attributes[name] = Axes{c.setting(name, 1), c.setting(name, 2)};
  Expr residual = c.writer[c.node.input("residual")];
  if (residual) residual = residual.move_axis(2, 1).reshape_axes(0, 2, {x.dim(0) * depth});
  const Expr y = c.convolve(images, filters, c.writer[c.node.input("bias")], residual);
  return c.writer.replace_with(y.reshape_axes(0, 1, {x.dim(0), depth}).move_axis(1, 2));
}

// Each position within a stride has filters of its own, and becomes more channels of a plain
// convolution. That leaves out the taps that would meet the zeros between the pixels.
Outcome as_interleaved_channels(const Match& match) {
  Convolver c(match);
  const Axes strides{c.setting("stride", 0), c.setting("stride", 1)};
  if (!c.attributes.at("transposed").as<bool>() || !c.weight.is_constant() ||
      c.node.input("residual") >= 0)
    return {};
  if (c.attributes.at("groups").as<int>() > 1 ||
      c.setting("dilation", 0) * c.setting("dilation", 1) > 1)
    return declined("it has groups or dilation");
  Expr filters = c.weight;
  Axes padding;
  for (const int i : {1, 0}) {
    const Dim size = filters.dim(2 + i);
    const Dim taps = cdiv(
        size + std::max<std::int64_t>(c.setting("output_padding", i) - c.setting("padding", i), 0),
        strides[i]);
    filters = filters.pad(2 + i, 0, taps * strides[i] - size, 0)
                  .reshape_axes(2 + i, 1, {taps, strides[i]})
                  .flip(2 + i);
    padding.insert(padding.begin(), taps.value() - 1);
  }
  const Dim outputs = c.weight.dim(1);
  const Dim phases = strides[0] * strides[1];
  filters = filters.transpose({3, 5, 1, 0, 2, 4}).reshape_axes(0, 3, {phases * outputs});
  Expr bias = c.writer[c.node.input("bias")];
  if (bias) bias = bias.broadcast({phases, outputs}).flatten();
  for (const auto& [name, neutral] : geometry) c.attributes[name] = Axes{neutral};
  c.attributes["padding"] = padding;
  c.attributes["transposed"] = false;

  const Expr wide = c.convolve(c.x, filters, bias);
  Expr y = wide.reshape_axes(1, 1, {strides[0], strides[1], outputs})
               .transpose({0, 4, 1, 5, 2, 3})
               .reshape({wide.dim(0), wide.dim(2) * strides[0], wide.dim(3) * strides[1], outputs})
               .move_axis(3, 1);
  for (const int i : {0, 1})
    y = y.slice(2 + i, c.setting("padding", i),
                c.setting("padding", i) + c.writer[c.node.outputs[0]].dim(2 + i));
  return c.writer.replace_with(y);
}

}  // namespace

Rules convolution_rules() {
  return {{"conv1d to conv2d", pattern::op("conv1d"), as_one_row},
          {"conv3d to conv2d", pattern::op("conv3d"), as_stacked_images}};
}

Rules transposed_convolution_rules() {
  return {{"transposed convolution to channels", pattern::op("conv2d"), as_interleaved_channels}};
}

}  // namespace opweld

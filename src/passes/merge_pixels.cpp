// sm_90's GEMM takes as long over a narrow pixel as over one that fills a chunk. So a large
// convolution of few channels takes several neighbouring pixels as one, with their channels side by
// side. In a channels-last image that is only a view. The filters are repeated for each of the
// pixels, with zeros where a window does not reach.
#include "builtins/gemm/hopper_tiling.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "graph/writer.hpp"
#include "passes/formula_node.hpp"
#include "passes/passes.hpp"
#include "passes/zero_weights.hpp"

namespace opweld {
namespace {

constexpr std::int64_t tile_side = 128;

// Where a filter lies along the width.
struct Window {
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t padding;

  Window merged(std::int64_t pixels) const {
    const std::int64_t before = ceil_divide(padding, pixels);
    const std::int64_t after = (stride * (pixels - 1) + taps - 1 - padding) / pixels;
    return {before + 1 + std::max(before, after), stride, before};
  }

  Dim results(const Dim& width) const { return (width + 2 * padding - taps) / stride + 1; }
};

Tensor for_merged_pixels(const Tensor& filters, const Window& window, std::int64_t pixels) {
  const Extents& shape = filters.shape();
  const Window wide = window.merged(pixels);
  Tensor result =
      zero_weights(filters.dtype(), {pixels * shape[0], pixels * shape[1], shape[2], wide.taps});
  const auto part = [](const Tensor& whole, int axis, std::int64_t index, std::int64_t size) {
    return whole.slice(axis, index * size, (index + 1) * size);
  };
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t tap = 0; tap < window.taps; ++tap) {
      const std::int64_t read =
          pixel * window.stride + tap - window.padding + wide.padding * pixels;
      const Tensor block = part(part(result, 0, pixel, shape[0]), 1, read % pixels, shape[1]);
      copy_elements(part(block, 3, read / pixels, 1).view(), part(filters, 3, tap, 1).view());
    }
  }
  return result;
}

// The same elements of a channels-last image, in pixels of this many channels.
Expr with_channels(const Expr& image, const Dim& channels) {
  return image.move_axis(1, 3)
      .reshape_axes(2, 2, {image.dim(3) * image.dim(1) / channels, channels})
      .move_axis(3, 1);
}

// For what is broadcast to a result with this many channels.
Expr merged_operand(const Expr& operand, const Dim& channels, std::int64_t pixels) {
  if (identical(operand.size(), 1)) return operand;
  Shape shape = operand.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const Dim width = identical(shape[3], 1) ? pixels : shape[3];
  return with_channels(operand.broadcast({shape[0], channels, shape[2], width}), pixels * channels);
}

// How many pixels to take as one, for the fewest chunks. It must save a third of them.
std::int64_t best_count(const Window& window, const Operand& x, const Operand& y) {
  const auto chunks = [&](std::int64_t pixels) {
    const std::int64_t bytes = pixels * x.shape[1].value() * size_of(x.dtype);
    return static_cast<double>(window.merged(pixels).taps * ceil_divide(bytes, chunk_bytes)) /
           static_cast<double>(pixels);
  };
  std::int64_t best = 1;
  for (std::int64_t pixels = 2; pixels * y.shape[1].value() <= tile_side; pixels *= 2) {
    const bool fits = (x.shape[3] % pixels == 0 &&
                       window.merged(pixels).results(x.shape[3] / pixels) * pixels == y.shape[3])
                          .always();
    if (fits && 3 * chunks(pixels) <= 2 * chunks(best)) best = pixels;
  }
  return best;
}

Outcome with_merged_pixels(const Match& match) {
  Editor& editor = match.editor;
  GraphData::Node convolution = match.root;
  const auto along_width = [&](const char* name) {
    return convolution.attributes.at(name).as<Axes>().back();
  };
  const GraphData::Value weight = editor.value(match["weight"]);
  const Operand y = editor.operand(convolution.outputs[0]);
  const double rows = typical_volume(editor.graph(), {y.shape[0], y.shape[2], y.shape[3]});
  if (!suits_hopper(weight.operand, editor.target()) || weight.operand.dtype == f32 ||
      rows < static_cast<double>(tile_side * editor.target().multiprocessors) ||
      convolution.attributes.at("groups").as<int>() != 1 || along_width("dilation") != 1 ||
      convolution.attributes.at("transposed").as<bool>() ||
      (convolution.epilogue && convolution.epilogue->is_paired))
    return {};
  const Window window{weight.operand.shape[3].value(), along_width("stride"),
                      along_width("padding")};
  if (window.padding >= window.taps) return {};
  const std::int64_t pixels = best_count(window, editor.operand(convolution.input("x")), y);
  if (pixels == 1) return {};

  Writer writer(editor, match.root);
  const Expr x = writer[convolution.input("x")];
  convolution.input("x") = with_channels(x, pixels * x.dim(1)).id();
  convolution.input("weight") =
      writer.constant(for_merged_pixels(tensor_of(weight), window, pixels), weight.name).id();
  const bool is_quantized = convolution.is("quantized_conv2d");
  for (const char* name : {"bias", is_quantized ? "scale" : "residual"}) {
    const Expr given = writer[convolution.input(name)];
    if (given && given.rank() == 1)
      convolution.input(name) = given.broadcast({pixels, y.shape[1]}).flatten().id();
    if (given && given.rank() == 4)
      convolution.input(name) = with_channels(given, pixels * y.shape[1]).id();
  }
  const int operands = convolution.epilogue ? convolution.epilogue->operands : 0;
  for (int& operand : std::span(convolution.inputs).last(operands))
    operand = merged_operand(writer[operand], y.shape[1], pixels).id();
  convolution.attributes["padding"] =
      Axes{convolution.attributes.at("padding").as<Axes>().front(), window.merged(pixels).padding};
  convolution.outputs.clear();
  const int merged = editor.insert(match.root, std::move(convolution)).outputs[0];
  GraphData& graph = editor.graph();
  graph.values[merged].narrowed_in = graph.values[match.root.outputs[0]].narrowed_in;
  return writer.replace_with(with_channels(writer[merged], y.shape[1]));
}

}  // namespace

Rules pixel_rules() {
  using namespace pattern;
  return {{"merge pixels", op("conv2d|quantized_conv2d", {{"weight", constant("weight")}}),
           with_merged_pixels}};
}

}  // namespace opweld

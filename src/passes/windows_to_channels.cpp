// A model's first convolution has too few channels for the tensor cores of sm_90. So the pixels of
// each window become channels: all of them if they are few, or else one stride of its rows, over
// which a convolution of a single column then slides. The formula that makes that image also takes
// in the cast and the change of layout that the input needs anyway.
#include <numeric>

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/zero_weights.hpp"

namespace opweld {
namespace {

constexpr std::int64_t most_channels = 64;

// The part of a window that becomes one pixel's channels. It is widened until they fill 16 bytes,
// and the window is heightened to a whole number of strips. The weights there are zeros.
struct Strip {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t in_window;

  Strip(const Operand& filters, std::int64_t height) : rows(height) {
    const std::int64_t unit = 16 / size_of(filters.dtype);
    const std::int64_t lines = filters.shape[1].value() * rows;
    columns = round_up(filters.shape[3].value(), unit / std::gcd(unit, lines));
    depth = lines * columns;
    in_window = ceil_divide(filters.shape[2].value(), rows);
  }
};

// [filters, channels, height, width] as [filters, depth, strips in a window, 1].
Tensor filters_by_strips(const Tensor& given, const Strip& strip) {
  const Extents& shape = given.shape();
  Tensor result = zero_weights(given.dtype(), {shape[0], strip.depth, strip.in_window, 1});
  const std::int64_t line = strip.columns * strip.in_window;
  for (std::int64_t row = 0; row < shape[2]; ++row) {
    const Tensor place(result.buffer(), result.dtype(), {shape[0], shape[1], 1, shape[3]},
                       {strip.depth * strip.in_window, strip.rows * line, 0, strip.in_window},
                       row % strip.rows * line + row / strip.rows);
    copy_elements(place.view(), given.slice(2, row, row + 1).view());
  }
  return result;
}

Outcome with_windows_as_channels(const Match& match) {
  Editor& editor = match.editor;
  GraphData::Node convolution = match.root;
  const auto pair = [&](const char* name) {
    const auto given = convolution.attributes.at(name).as<Axes>();
    return Axes{given.front(), given.back()};
  };
  const GraphData::Value weight = editor.value(match["weight"]);
  const Extents filters = evaluate(weight.operand.shape, {});
  const Axes stride = pair("stride");
  const Axes padding = pair("padding");
  Strip strip(weight.operand, filters[2]);
  if (strip.depth > most_channels) strip = Strip(weight.operand, stride[0]);
  const bool is_plain = convolution.attributes.at("groups").as<int>() == 1 &&
                        !convolution.attributes.at("transposed").as<bool>() &&
                        pair("dilation") == Axes{1, 1};
  const bool has_odd_channels = filters[1] * size_of(weight.operand.dtype) % 16 != 0;
  if (editor.target().architecture != 90 || !is_plain || !has_odd_channels ||
      filters[2] * filters[3] == 1 || filters[0] % 8 != 0 || strip.depth > most_channels)
    return {};

  Writer writer(editor, match.root);
  const Expr x = writer[convolution.input("x")];
  const Axes pads{padding[1], padding[1] + strip.columns - filters[3], padding[0],
                  padding[0] + strip.in_window * strip.rows - filters[2]};
  const Dim strips = (x.dim(2) + pads[2] + pads[3] - strip.rows) / stride[0] + 1;
  if (!identical(strips - strip.in_window + 1, editor.operand(convolution.outputs[0]).shape[2]))
    return declined("its height has too intricate a form");
  convolution.input("x") =
      x.call("pad", {{"pads", pads}})
          .call("unfold", {{"axis", 2}, {"size", strip.rows}, {"step", stride[0]}})
          .call("unfold", {{"axis", 3}, {"size", strip.columns}, {"step", stride[1]}})
          .transpose({0, 2, 3, 1, 4, 5})
          .reshape_axes(3, 3, {strip.depth})
          .call("copy")
          .transpose({0, 3, 1, 2})
          .id();
  convolution.input("weight") =
      writer.constant(filters_by_strips(tensor_of(weight), strip), weight.name).id();
  convolution.attributes["stride"] = Axes{1};
  convolution.attributes["padding"] = Axes{0};
  editor.replace(match.root, std::move(convolution));
  return fired();
}

}  // namespace

Rules window_rules() {
  using namespace pattern;
  return {{"windows to channels", op("conv2d", {{"weight", constant("weight")}}),
           with_windows_as_channels}};
}

}  // namespace opweld

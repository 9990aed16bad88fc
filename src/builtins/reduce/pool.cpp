#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/quantize/quantization.hpp"
#include "builtins/row_math.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

template <bool IsMax>
struct Window {
  explicit Window(const Arguments& arguments)
      : size(spatial_attribute(arguments, "window", 1)),
        stride(arguments.attr<Axes>("stride").empty() ? size
                                                      : spatial_attribute(arguments, "stride", 1)),
        padding(spatial_attribute(arguments, "padding", 0)),
        counts_padding(!IsMax && arguments.attr<bool>("count_padding")) {}

  Axes size;
  Axes stride;
  Axes padding;
  bool counts_padding;
};

template <bool IsMax>
void pool_shapes(Signature& s) {
  const Window<IsMax> window(s);
  Shape shape = s.input("x").shape();
  s.require(shape.size() == 4, "x must be [batch, channels, height, width]");
  for (const int i : {0, 1}) {
    if (2 * window.padding[i] > window.size[i]) fail("padding must be at most half the window");
    const Dim room = shape[2 + i] + 2 * window.padding[i] - window.size[i];
    s.require(room >= 0 && shape[2 + i] > 0, "x is smaller than the window");
    shape[2 + i] = room / window.stride[i] + 1;
  }
  s.output("y", s.input("x").dtype(), shape);
}

// Every channel of one place in y.
template <bool IsMax, class T>
void pool_pixel(const View& x, const View& y, const Window<IsMax>& window, std::int64_t image,
                std::int64_t row, std::int64_t column) {
  thread_local std::vector<float> memory;
  const std::int64_t channels = y.shape[1];
  memory.assign(channels, IsMax ? -HUGE_VALF : 0);
  float* results = memory.data();
  const std::int64_t top = row * window.stride[0] - window.padding[0];
  const std::int64_t left = column * window.stride[1] - window.padding[1];
  const std::int64_t step = x.strides[1];
  static const RowMath math = row_math();
  std::int64_t seen = 0;
  for (std::int64_t i = std::max<std::int64_t>(top, 0);
       i < std::min(top + window.size[0], x.shape[2]); ++i) {
    for (std::int64_t j = std::max<std::int64_t>(left, 0);
         j < std::min(left + window.size[1], x.shape[3]); ++j, ++seen) {
      const T* from = static_cast<const T*>(x.data) + image * x.strides[0] + i * x.strides[2] +
                      j * x.strides[3];
      if constexpr (IsMax && std::is_same_v<T, float>) {
        if (step == 1) {
          math.keep_larger(results, from, channels);
          continue;
        }
      }
      for (std::int64_t c = 0; c < channels; ++c) {
        const float value = from[c * step];
        results[c] = !IsMax              ? results[c] + value
                     : std::isnan(value) ? value
                                         : std::max(results[c], value);
      }
    }
  }
  const auto size = static_cast<float>(IsMax                   ? 1
                                       : window.counts_padding ? window.size[0] * window.size[1]
                                                               : seen);
  T* to = y.as<T>() + y.offset({image, 0, row, column});
  for (std::int64_t c = 0; c < channels; ++c)
    to[c * y.strides[1]] = T(IsMax ? results[c] : results[c] / size);
}

template <bool IsMax>
void pool_on_cpu(Tactic& t) {
  t.guard(size_of(t.input("x").dtype()) > 1);
  follow_channels(t);
  t.callback([window = Window<IsMax>(t)](const Call& call) {
    const View& x = call.input("x");
    const View& y = call.output("y");
    with_model_float(y.dtype, [&]<class T>(T) {
      for_each_row(call, {y.dim(0), y.dim(2), y.dim(3), y.dim(1)}, [&](const Extents& at) {
        pool_pixel<IsMax, T>(x, y, window, at[0], at[1], at[2]);
      });
    });
  });
}

template <bool IsMax>
void pool_formula(Indices& f) {
  const Window<IsMax> window(f);
  const Shape& y = f.output_shape("y");
  const Shape at = f.over({y[0], y[1], y[2], y[3], window.size[0], window.size[1]}, {4, 5});
  Shape from{at[0], at[1]};
  Condition is_inside = true;
  Dim count = 1;
  for (const int i : {0, 1}) {
    const Dim extent = f.input("x").dim(2 + i);
    const Dim first = at[2 + i] * window.stride[i] - window.padding[i];
    from.push_back(first + at[4 + i]);
    const bool is_padded = window.padding[i] > 0;
    if (is_padded) is_inside = is_inside && from.back() >= 0 && from.back() < extent;
    count = count * (is_padded && !window.counts_padding
                         ? min(first + window.size[i], extent) - max(first, 0)
                         : window.size[i]);
  }
  Scalar x = f.load("x", from, is_inside);
  if (size_of(f.input("x").dtype()) == 1) x = cast(x, f32);
  f.store("y", {at[0], at[1], at[2], at[3]},
          IsMax ? row_max(where(value_of(is_inside), x, -HUGE_VAL)) : row_sum(x) / value_of(count));
}

template <bool IsMax>
std::string pool_in_onnx(OnnxForm& f) {
  const Window<IsMax> window(f);
  const Axes& pads = window.padding;
  Attributes attributes{{"kernel_shape", window.size},
                        {"strides", window.stride},
                        {"pads", {pads[0], pads[1], pads[0], pads[1]}}};
  if (!IsMax) {
    attributes["count_include_pad"] = window.counts_padding ? 1 : 0;
    return f.node("AveragePool", {f.tensor("x")}, attributes);
  }
  const DType dtype = f.output().dtype;
  const DType wide = size_of(dtype) == 1 ? f32 : dtype;
  // Runtimes differ on a window that has a NaN, or only minus infinities, so those are marked.
  const auto is_anywhere = [&](const std::string& mask) {
    return f.cast(f.node("MaxPool", {mask}, attributes), boolean);
  };
  const std::string is_above = f.node("Greater", {f.tensor_as("x", f32), f.scalar(-HUGE_VAL, f32)});
  const std::string largest =
      f.node("Where",
             {is_anywhere(f.cast(is_above, f32)),
              f.node("MaxPool", {f.tensor_as("x", wide)}, attributes), f.scalar(-HUGE_VAL, wide)});
  const std::string y =
      f.node("Where", {is_anywhere(f.nan_mask("x")), f.scalar(NAN, wide), largest});
  return wide == dtype ? y : f.cast(y, dtype);
}

template <bool IsMax>
Declaration declare_pooling(PackBuilder& pack, const char* name, const char* doc) {
  const Shape shape{some("batch", 2), 16, some("height", 20, 3), some("width", 20, 3)};
  std::vector<DType> types = model_floats();
  if (IsMax) std::ranges::copy(eight_bits(), std::back_inserter(types));
  return with_onnx(pool_in_onnx<IsMax>, pack.op(name))
      .trait(Trait::bounded)
      .doc(doc)
      .input("x", types)
      .template attr<Axes>("window")
      .template attr<Axes>("stride", {})
      .template attr<Axes>("padding", {0})
      .output("y")
      .shapes(pool_shapes<IsMax>)
      .cpu("pixels", pool_on_cpu<IsMax>)
      .formula(pool_formula<IsMax>)
      .example({{"x", shape}}, {{"window", Axes{3}}, {"stride", {2, 1}}, {"padding", {1, 0}}});
}

}  // namespace

void declare_pool(PackBuilder& pack) {
  declare_pooling<true>(
      pack, "max_pool2d",
      "The largest element in each window. The stride is the window unless given.");
  declare_pooling<false>(pack, "avg_pool2d",
                         "The mean of each window. The stride is the window unless given.")
      .attr<bool>("count_padding", true)
      .example({{"x", {2, 3, 7, some("width", 20, 3)}}},
               {{"window", {2, 3}}, {"padding", Axes{1}}, {"count_padding", false}});
}

}  // namespace opweld

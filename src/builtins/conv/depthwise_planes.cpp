#include "builtins/conv/convolution.hpp"
#include "core/integer.hpp"
#include "embedded/depthwise_planes.cu.hpp"
#include "kernels/source.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

constexpr std::int64_t most_rows = 8;
// The rows of x that a thread holds.
constexpr std::int64_t most_reach = 64;

bool has_planes(const Operand& image) {
  return !image.present || (identical(image.strides[3], 1) && !identical(image.strides[1], 1));
}

}  // namespace

// It competes only between channels-first neighbours, where any other tactic needs two copies.
void convolve_planes(Tactic& t) {
  const Request& request = state_of(t).request;
  const Convolution c(t);
  const TensorDesc x = t.input("x");
  const TensorDesc weight = t.input("weight");
  const TensorDesc y = t.output("y");
  if (!is_depthwise(t).always() || c.is_transposed || !weight.size().is_constant() ||
      !has_planes(request.inputs[0]) || !std::ranges::all_of(request.destinations, has_planes))
    return t.guard(false);
  const Epilogue epilogue = activated_epilogue(t);
  const std::int64_t typical = std::max<std::int64_t>(t.typical(y.dim(2)), 1);
  const std::int64_t rows = ceil_divide(typical, ceil_divide(typical, most_rows));
  const std::int64_t taps_down = weight.dim(2).value();
  if (epilogue.is_paired() || rows * c.stride[0] + taps_down * c.dilation[0] > most_reach)
    return t.guard(false);
  const Dim threads = y.dim(0) * y.dim(1) * cdiv(y.dim(2), rows) * y.dim(3);
  const Dim padded_width = x.dim(3) + 2 * c.padding[1];
  t.guard(threads < std::int64_t{1} << 31U &&
          (x.dim(2) + 2 * c.padding[0] + most_reach) * padded_width < std::int64_t{1} << 31U);
  const std::string config =
      config_struct("Config", {{"Element", x.dtype()},
                               {"rows", rows},
                               {"taps_down", taps_down},
                               {"taps_across", weight.dim(3).value()},
                               {"stride_down", c.stride[0]},
                               {"stride_across", c.stride[1]},
                               {"dilation_down", c.dilation[0]},
                               {"dilation_across", c.dilation[1]},
                               {"adds", static_cast<bool>(t.input("residual"))}});
  t.kernel("depthwise_planes")
      .source(config + epilogue.source(t, 1) + std::string(embedded::depthwise_planes_cu))
      .grid(cdiv(threads, 256))
      .block(256)
      .overlap_previous()
      .args(x, weight, t.input("bias"), t.input("residual"),
            Shape{threads, x.dim(1), x.dim(2), x.dim(3), y.dim(2), y.dim(3), c.padding[0],
                  c.padding[1]},
            epilogue.argument());
}

}  // namespace opweld

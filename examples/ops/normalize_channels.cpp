// Two outputs, and a tactic for a channels-last layout that is used where it repays its reformats.
#include <cmath>

#include "operators.hpp"

using namespace opweld;

namespace {

// `View::offset` knows every layout, so this one body serves both CPU tactics.
void on_cpu(const Call& call) {
  const View& x = call.input("x");
  const View& y = call.output("y");
  const View& length = call.output("length");
  const std::int64_t channels = x.dim(1);
  const std::int64_t stored = y.layout == Layout::hwc8 ? y.strides[3] : channels;
  for (std::int64_t pixel = 0, pixels = length.size(); pixel < pixels; ++pixel) {
    const auto index = [&](std::int64_t channel) {
      return Extents{pixel / x.dim(3) / x.dim(2), channel, pixel / x.dim(3) % x.dim(2),
                     pixel % x.dim(3)};
    };
    double squares = 0;
    for (std::int64_t c = 0; c < channels; ++c) squares += std::pow(x.get(x.offset(index(c))), 2);
    length.set(pixel, std::sqrt(squares));
    for (std::int64_t c = 0; c < stored; ++c) {
      y.set(y.offset(index(c)),
            c < channels ? x.get(x.offset(index(c))) / std::max(std::sqrt(squares), 1e-12) : 0);
    }
  }
}

void launch(const Tactic& t, const Kernel& kernel) {
  const TensorDesc x = t.input("x");
  const Dim pixels = t.output("length").size();
  kernel.grid(cdiv(pixels, 128))
      .block(128)
      .args(x, t.output("y"), t.output("length"), pixels, x.dim(1), x.dim(2) * x.dim(3));
}

}  // namespace

void declare_normalize_channels(PackBuilder& pack) {
  pack.op("normalize_channels")
      .doc("Scales each pixel's channels to length 1, and gives the lengths that they had.")
      .input("x", {f32, f16})
      .output_like("y", "x")
      .output("length")
      .shapes([](Signature& s) {
        const TensorDesc x = s.input("x");
        s.require(x.rank() == 4, "x must be [batch, channels, height, width]");
        s.output("length", f32, {x.dim(0), x.dim(2), x.dim(3)});
      })
      .cpu(on_cpu)
      .cpu("either_layout", [](Tactic& t) { t.callback(on_cpu); })
      .formats("", "LINEAR|HWC8, LINEAR|HWC8, LINEAR")
      .cuda("planes",
            [](Tactic& t) { launch(t, t.kernel("normalize_planes", t.input("x").dtype())); })
      .cuda("hwc8",
            [](Tactic& t) {
              t.guard(t.input("x").aligned(16) && t.output("y").aligned(16));
              launch(t, t.kernel("normalize_hwc8"));
            })
      .formats("FP16, FP16, FP32", "HWC8, HWC8, LINEAR")
      .example({{"x",
                 {Dim::symbol("batch", 0, 2), Dim::symbol("channels", 0, 20), 5,
                  Dim::symbol("width", 0, 33)}}});
}

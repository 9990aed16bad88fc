// A 3x3 convolution on the CPU as 16 GEMMs, one for each plane of winograd_math.hpp.
#include <array>

#include "builtins/conv/convolution.hpp"
#include "builtins/conv/window_math.hpp"
#include "builtins/conv/winograd_math.hpp"
#include "core/integer.hpp"

namespace opweld {
namespace {

constexpr std::int64_t planes = 16;
// More would not stay in the cache, and fewer would not pay for transforming the filters.
constexpr std::int64_t most_quads = 108;

// Each plane is padded by a cache line, so that the planes do not map to the same cache sets.
struct Planes {
  std::vector<float> memory;
  std::int64_t step = 0;

  void resize(std::int64_t count) {
    step = round_up(count, 32) + 16;
    if (std::ssize(memory) < planes * step) memory.resize(planes * step);
  }
  float* at(std::int64_t offset) { return memory.data() + offset; }
};

class Quads {
 public:
  Quads(const Call& call, const Convolution& c, const Epilogue& epilogue, bool rectifies)
      : call_(call),
        c_(c),
        epilogue_(epilogue),
        rectifies_(rectifies),
        x_(call.input("x")),
        y_(call.output("y")),
        filters_(call.input("weight").as<float>()),
        bias_(call.count("bias") > 0 ? call.input("bias").as<float>() : nullptr),
        residual_(call.count("residual") > 0 ? call.input("residual").as<float>() : nullptr),
        down_(ceil_divide(y_.dim(2), 2)),
        across_(ceil_divide(y_.dim(3), 2)) {}

  std::int64_t count() const { return y_.dim(0) * down_ * across_; }

  // A tile's rows are quads.
  void compute(const Tile& tile) const {
    thread_local Planes patches;
    thread_local Planes sums;
    const std::int64_t inputs = x_.dim(1);
    patches.resize(tile.rows * inputs);
    for (std::int64_t i = 0; i < tile.rows; ++i)
      math_.transform_patch(patches.at(i * inputs), patches.step, patch(tile.row + i).data(),
                            inputs);
    Tile panel = tile;
    for (; panel.column < tile.column + tile.columns; panel.column += window_columns) {
      panel.columns = std::min(window_columns, tile.column + tile.columns - panel.column);
      multiply_planes(panel, patches, sums);
      for (std::int64_t i = 0; i < tile.rows; ++i)
        finish(tile.row + i, panel, sums.at(i * panel.columns), sums.step);
    }
  }

 private:
  // The image, row and column of its first pixel.
  std::array<std::int64_t, 3> corner(std::int64_t quad) const {
    return {quad / across_ / down_, quad / across_ % down_ * 2, quad % across_ * 2};
  }

  std::array<const float*, planes> patch(std::int64_t quad) const {
    const auto [image, top, left] = corner(quad);
    thread_local std::vector<float> zeros;
    zeros.resize(x_.shape[1]);
    std::array<const float*, planes> pixels{};
    for (std::int64_t i = 0; i < planes; ++i) {
      const std::int64_t row = c_.source(0, top, i / 4, x_.shape[2]);
      const std::int64_t column = c_.source(1, left, i % 4, x_.shape[3]);
      pixels[i] = row < 0 || column < 0 ? zeros.data()
                                        : x_.as<float>() + image * x_.strides[0] +
                                              row * x_.strides[2] + column * x_.strides[3];
    }
    return pixels;
  }

  void multiply_planes(const Tile& panel, Planes& patches, Planes& sums) const {
    thread_local Planes filters;
    const std::int64_t inputs = x_.dim(1);
    const std::int64_t outputs = y_.dim(1);
    filters.resize(inputs * panel.columns);
    sums.resize(panel.rows * panel.columns);
    for (std::int64_t k = 0; k < inputs; ++k) {
      math_.transform_filter(filters.at(k * panel.columns), filters.step,
                             filters_ + k * outputs + panel.column, inputs * outputs,
                             panel.columns);
    }
    std::array<const float*, most_quads> rows{};
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      for (std::int64_t i = 0; i < panel.rows; ++i)
        rows[i] = patches.at(plane * patches.step + i * inputs);
      multiply_({rows.data(), panel.rows, 1, inputs, filters.at(plane * filters.step),
                 panel.columns, nullptr, nullptr, sums.at(plane * sums.step), panel.columns,
                 false});
    }
  }

  void finish(std::int64_t quad, const Tile& panel, const float* sums, std::int64_t step) const {
    const auto [image, top, left] = corner(quad);
    std::array<float*, 4> pixels{};
    std::array<const float*, 4> residuals{};
    for (std::int64_t i = 0; i < 4; ++i) {
      if (top + i / 2 >= y_.shape[2] || left + i % 2 >= y_.shape[3]) continue;
      const std::int64_t at = image * y_.strides[0] + (top + i / 2) * y_.strides[2] +
                              (left + i % 2) * y_.strides[3] + panel.column;
      pixels[i] = y_.as<float>() + at;
      residuals[i] = residual_ != nullptr ? residual_ + at : nullptr;
    }
    math_.transform_sums(pixels.data(), residuals.data(),
                         bias_ != nullptr ? bias_ + panel.column : nullptr, sums, step,
                         panel.columns, rectifies_);
    for (float* pixel : pixels) {
      if (pixel != nullptr && !rectifies_)
        epilogue_.store(call_, (pixel - y_.as<float>()) / y_.shape[1], panel.column, panel.columns,
                        pixel);
    }
  }

  const Call& call_;
  const Convolution& c_;
  const Epilogue& epilogue_;
  bool rectifies_;
  const View& x_;
  const View& y_;
  const float* filters_;
  const float* bias_;
  const float* residual_;
  std::int64_t down_;
  std::int64_t across_;
  WinogradMath math_ = for_this_cpu([]<VectorWidth Width>() { return winograd_math_for<Width>(); });
  void (*multiply_)(const WindowGemm&) = for_this_cpu([]<VectorWidth Width>() {
    return &multiply_windows<Width>;
  });
};

}  // namespace

void convolve_by_winograd(Tactic& t) {
  const Convolution c(t);
  const TensorDesc weight = t.input("weight");
  t.guard(weight.dtype() == f32 && t.output("y").dtype() == f32 && !c.is_transposed &&
          c.groups == 1 && c.stride == Axes{1, 1} && c.dilation == Axes{1, 1});
  t.guard(weight.dim(2) == 3 && weight.dim(3) == 3);
  arrange_channels_last(t, {2, 3, 1, 0});
  const Epilogue epilogue = activated_epilogue(t, 1);
  t.callback([c, epilogue,
              rectifies = library_epilogue(epilogue) == LibraryEpilogue::relu](const Call& call) {
    const Quads quads(call, c, epilogue, rectifies);
    const auto each = [&](const Tile& tile) {
      const std::int64_t size = ceil_divide(tile.rows, ceil_divide(tile.rows, most_quads));
      for (std::int64_t done = 0; done < tile.rows; done += size) {
        quads.compute(
            {0, tile.row + done, std::min(size, tile.rows - done), tile.column, tile.columns});
      }
    };
    for_each_tile(call, 1, quads.count(), call.output("y").dim(1), std::cref(each),
                  {.column_unit = window_columns});
  });
}

}  // namespace opweld

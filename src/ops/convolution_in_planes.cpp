// A convolution of row-major f32 images, with vectors along the pixels. Each filter is read as it
// is stored, where a library's product would first copy it; on small images that is most of the
// time.
#include <algorithm>

#include "core/integer.hpp"
#include "ops/convolution.hpp"
#include "ops/plane_math.hpp"

namespace opweld {
namespace {

constexpr std::int64_t max_pixels = 256;
// Floats of patches at a time, which stay in a core's L2 cache.
constexpr std::int64_t patch_room = 48 << 10;

// Where each tap reads, for a run of y's pixels.
class Reads {
 public:
  void plan(const Call& call, const Convolution& c, std::int64_t first, std::int64_t count,
            std::int64_t lanes) {
    const View& x = call.input("x");
    const View& weight = call.input("weight");
    const std::int64_t width = call.output("y").dim(3);
    padded_ = round_up(count, 2 * lanes);
    lanes_ = lanes;
    const std::int64_t size = weight.dim(2) * weight.dim(3) * padded_;
    offsets_.assign(size, 0);
    inside_.assign(size, 0);
    starts_.resize(size / lanes);
    for (std::int64_t tap = 0; tap < size / padded_; ++tap) {
      const std::int64_t down = tap / weight.shape[3];
      const std::int64_t across = tap % weight.shape[3];
      std::int64_t y_row = first / width;
      std::int64_t y_column = first % width;
      for (std::int64_t at = tap * padded_; at < tap * padded_ + count; ++at) {
        const std::int64_t row = c.source(0, y_row, down, x.shape[2]);
        const std::int64_t column = c.source(1, y_column, across, x.shape[3]);
        if (++y_column == width) y_column = 0, ++y_row;
        if (row < 0 || column < 0) continue;
        offsets_[at] = static_cast<std::int32_t>(row * x.shape[3] + column);
        inside_[at] = 1;
      }
    }
    for (std::int64_t i = 0; i < size / lanes; ++i)
      starts_[i] = common_start(i * lanes, x.shape[2] * x.shape[3]);
  }

  TapReads of(std::int64_t tap) const {
    return {&offsets_[tap * padded_], &inside_[tap * padded_], &starts_[tap * padded_ / lanes_]};
  }
  std::int64_t padded() const { return padded_; }

 private:
  std::int32_t common_start(std::int64_t at, std::int64_t plane) const {
    std::optional<std::int32_t> start;
    for (std::int32_t lane = 0; lane < lanes_; ++lane) {
      if (inside_[at + lane] == 0) continue;
      if (start.value_or(offsets_[at + lane] - lane) != offsets_[at + lane] - lane) return -1;
      start = offsets_[at + lane] - lane;
    }
    return start.value_or(0) + lanes_ <= plane ? start.value_or(0) : -1;
  }

  std::int64_t padded_ = 0;
  std::int64_t lanes_ = 1;
  std::vector<std::int32_t> offsets_;
  std::vector<float> inside_;
  std::vector<std::int32_t> starts_;
};

struct Convolver {
  Convolution c;
  Activator activate;
  bool rectifies;
  PlaneMath math = for_this_cpu([]<VectorWidth Width>() { return plane_math_for<Width>(); });

  // A tile's matrix is a group of an image, its rows are pixels, and its columns the group's
  // channels.
  void compute(const Call& call, const Tile& tile) const {
    thread_local Reads reads;
    thread_local std::vector<float> memory(patch_room + 16);
    float* panels =
        memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % 64 / sizeof(float);
    const View& x = call.input("x");
    const View& weight = call.input("weight");
    const View& y = call.output("y");
    const std::int64_t taps = weight.dim(2) * weight.dim(3);
    const std::int64_t depth = weight.dim(1) * taps;
    const std::int64_t x_plane = x.dim(2) * x.dim(3);
    const std::int64_t y_plane = y.dim(2) * y.dim(3);
    const std::int64_t outputs = y.dim(1) / c.groups;
    const std::int64_t channel = tile.matrix % c.groups * outputs + tile.column;
    const std::int64_t start = (tile.matrix * outputs + tile.column) * y_plane + tile.row;
    const auto at = [&](const char* name, std::int64_t offset) {
      return call.count(name) > 0 ? call.input(name).as<float>() + offset : nullptr;
    };
    const float* planes = at("x", tile.matrix * weight.dim(1) * x_plane);
    reads.plan(call, c, tile.row, tile.rows, math.lanes);

    const std::int64_t width = 2 * math.lanes;
    const std::int64_t most = std::min(PlaneMath::max_depth, patch_room / reads.padded() / 16 * 16);
    const std::int64_t step = round_up(ceil_divide(depth, ceil_divide(depth, most)), 16);
    for (std::int64_t first = 0; first < depth; first += step) {
      const std::int64_t count = std::min(step, depth - first);
      for (std::int64_t k = 0, plane = first / taps, tap = first % taps; k < count; ++k) {
        math.pack(panels + k * width, reads.padded() / width, count * width,
                  planes + plane * x_plane, reads.of(tap));
        if (++tap == taps) tap = 0, ++plane;
      }
      math.multiply({at("weight", channel * depth + first), depth, panels, count, tile.rows,
                     tile.columns, y.as<float>() + start, y_plane, first == 0, at("bias", channel),
                     at("residual", start), rectifies && first + count == depth});
    }
    for (std::int64_t i = 0; i < tile.columns && !rectifies; ++i)
      activate(y.as<float>() + start + i * y_plane, tile.rows);
  }

  // Threads share out the pixels if there are enough, since each would pack the same patches for
  // its channels.
  void operator()(const Call& call) const {
    const View& y = call.output("y");
    const std::int64_t pixels = y.dim(2) * y.dim(3);
    const std::int64_t outputs = y.dim(1) / c.groups;
    const std::int64_t matrices = y.dim(0) * c.groups;
    const std::int64_t threads = ceil_divide(thread_count(), matrices);
    const std::int64_t least = ceil_divide(pixels, max_pixels);
    const std::int64_t wanted = least == 1 && pixels < outputs
                                    ? 1
                                    : std::min(round_up(least, threads), ceil_divide(pixels, 64));
    const std::int64_t rows = round_up(ceil_divide(pixels, wanted), 2 * math.lanes);
    const std::int64_t blocks = ceil_divide(pixels, rows);
    const std::int64_t columns = round_up(ceil_divide(outputs, ceil_divide(threads, blocks)), 6);
    const std::int64_t parts = ceil_divide(outputs, columns);
    call.parallel_for(matrices * blocks * parts, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t row = i / parts % blocks * rows;
        const std::int64_t column = i % parts * columns;
        compute(call, {i / parts / blocks, row, std::min(rows, pixels - row), column,
                       std::min(columns, outputs - column)});
      }
    });
  }
};

}  // namespace

void convolve_in_planes(Tactic& t) {
  const Convolution c(t);
  const TensorDesc x = t.input("x");
  t.guard(x.dtype() == f32 && !c.is_transposed && x.dim(2) * x.dim(3) < std::int64_t{1} << 31U);
  t.callback(Convolver{c, Activator(t), activation_index(t) == 0});
}

}  // namespace opweld

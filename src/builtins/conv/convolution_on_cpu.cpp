#include <array>
#include <cstring>

#include "builtins/conv/convolution.hpp"
#include "builtins/conv/window_math.hpp"

namespace opweld {
namespace {

struct Place {
  std::int64_t image;
  std::int64_t row;
  std::int64_t column;

  Place(const View& y, std::int64_t pixel)
      : image(pixel / y.shape[3] / y.shape[2]),
        row(pixel / y.shape[3] % y.shape[2]),
        column(pixel % y.shape[3]) {}
};

// Calls `visit(tap, offset)` for each tap of the filter, with where its pixel starts in x, or -1.
template <class Visit>
void for_each_tap(const Convolution& c, const View& x, const View& weight, const Place& place,
                  const Visit& visit) {
  for (std::int64_t i = 0; i < weight.shape[2]; ++i) {
    const std::int64_t row = c.source(0, place.row, i, x.shape[2]);
    for (std::int64_t j = 0; j < weight.shape[3]; ++j) {
      const std::int64_t column = c.source(1, place.column, j, x.shape[3]);
      visit(i * weight.shape[3] + j,
            row < 0 || column < 0
                ? -1
                : place.image * x.strides[0] + row * x.strides[2] + column * x.strides[3]);
    }
  }
}

// Adds the convolution to a tile, whose `matrix` is its group.
using Accumulate = void (*)(const Call&, const Convolution&, const Tile&, const Floats& y);

void use(Tactic& t, Accumulate accumulate, bool by_group) {
  t.callback([=, c = Convolution(t), epilogue = activated_epilogue(t, 1)](const Call& call) {
    const View& y = call.output("y");
    const std::int64_t groups = by_group ? c.groups : 1;
    const auto sum = [&](const Tile& tile, const Floats& sums) {
      start_tile(call, tile, y.dim(1), sums);
      accumulate(call, c, tile, sums);
    };
    const auto each = [&](Tile tile) {
      tile.column += tile.matrix * (y.dim(1) / groups);
      finish_tile(call, epilogue, tile, 1, std::cref(sum));
    };
    for_each_tile(call, groups, y.size() / y.dim(1), y.dim(1) / groups, std::cref(each),
                  tiles_of_rows);
  });
}

void add_plainly(const Call& call, const Convolution& c, const Tile& tile, const Floats& y) {
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  const std::int64_t inputs = x.dim(1) / c.groups;
  const std::int64_t outputs = call.output("y").dim(1) / c.groups;
  for (std::int64_t i = 0; i < tile.rows; ++i) {
    for (std::int64_t channel = tile.column; channel < tile.column + tile.columns; ++channel) {
      const std::int64_t first = tile.matrix * inputs;
      const std::int64_t filter =
          c.is_transposed ? first * weight.strides[0] + channel % outputs * weight.strides[1]
                          : channel * weight.strides[0];
      const std::int64_t step = weight.strides[c.is_transposed ? 0 : 1];
      double sum = 0;
      for_each_tap(c, x, weight, {call.output("y"), tile.row + i},
                   [&](std::int64_t tap, std::int64_t pixel) {
                     for (std::int64_t k = 0; k < inputs && pixel >= 0; ++k)
                       sum += x.get(pixel + first + k) * weight.get(filter + k * step + tap);
                   });
      y.data[i * y.stride + channel - tile.column] += static_cast<float>(sum);
    }
  }
}

// Each pixel's patch of x becomes a row of a matrix, unless it is that already.
void add_by_im2col(const Call& call, const Convolution& c, const Tile& tile, const Floats& y) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  const std::int64_t inputs = x.dim(1) / c.groups;
  const std::int64_t depth = inputs * weight.dim(2) * weight.dim(3);
  const Floats filters =
      Floats(weight, tile.column * depth, tile.columns, depth, depth, scratch[0]).load();
  const Gemm gemm{tile.rows, tile.columns, depth, true, true};
  const auto is_unit = [&](int i) { return c.stride[i] == 1 && c.padding[i] == 0; };
  if (depth == inputs && is_unit(0) && is_unit(1)) {
    return multiply(gemm,
                    Floats(x, tile.row * x.dim(1) + tile.matrix * inputs, tile.rows, depth,
                           x.dim(1), scratch[1])
                        .load(),
                    filters, y);
  }
  scratch[1].resize(std::max(std::ssize(scratch[1]), tile.rows * depth));
  copy_patches(call, c, tile, {scratch[1].data()});
  multiply(gemm, Floats({scratch[1].data()}, 0, tile.rows, depth, depth, scratch[1]), filters, y);
}

void add_depthwise(const Call& call, const Convolution& c, const Tile& tile, const Floats& y) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  const View& whole = call.output("y");
  const Floats filters = Floats(weight, tile.column, weight.dim(2) * weight.dim(3), tile.columns,
                                weight.dim(0), scratch[0])
                             .load();
  for (std::int64_t i = 0; i < tile.rows; ++i) {
    float* sums = y.data + i * y.stride;
    for_each_tap(c, x, weight, {whole, tile.row + i}, [&](std::int64_t tap, std::int64_t pixel) {
      if (pixel < 0) return;
      const float* values = read_floats(x, pixel + tile.column, tile.columns, scratch[1]);
      const float* filter = filters.data + tap * filters.stride;
      for (std::int64_t k = 0; k < tile.columns; ++k) sums[k] += values[k] * filter[k];
    });
  }
}

// For each pixel of a tile, where each `run` neighbouring taps of the filter find their inputs.
// Those of a run that crosses the image's edge are copied.
const float* const* find_windows(const Call& call, const Convolution& c, const Tile& tile,
                                 std::int64_t run) {
  thread_local std::vector<const float*> windows;
  thread_local std::vector<float> zeros;
  thread_local std::vector<float> edges;
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  const View& y = call.output("y");
  const std::int64_t inputs = weight.dim(1);
  windows.clear();
  zeros.resize(run * inputs);
  edges.clear();
  if (run > 1) edges.reserve(tile.rows * weight.dim(2) * zeros.size());
  for (std::int64_t pixel = tile.row; pixel < tile.row + tile.rows; ++pixel) {
    const Place place(y, pixel);
    const float* image = x.as<float>() + place.image * x.strides[0] + tile.matrix * inputs;
    for (std::int64_t i = 0; i < weight.shape[2]; ++i) {
      const std::int64_t row = c.source(0, place.row, i, x.shape[2]);
      for (std::int64_t j = 0; j < weight.shape[3]; j += run) {
        const std::int64_t left = place.column * c.stride[1] + j * c.dilation[1] - c.padding[1];
        const std::int64_t begin = std::max<std::int64_t>(left, 0);
        const std::int64_t count = row < 0 ? 0 : std::min(left + run, x.shape[3]) - begin;
        const float* from =
            count > 0 ? image + row * x.strides[2] + begin * x.strides[3] : zeros.data();
        if (count > 0 && count < run) {
          float* copy = &*edges.insert(edges.end(), zeros.begin(), zeros.end());
          std::copy_n(std::exchange(from, copy), count * inputs, copy + (begin - left) * inputs);
        }
        windows.push_back(from);
      }
    }
  }
  return windows.data();
}

// A tile's `matrix` is its group.
void multiply_tile(const Call& call, const Convolution& c, const Tile& tile, bool rectifies) {
  const View& weight = call.input("weight");
  const View& y = call.output("y");
  const std::int64_t run = c.groups == 1 && c.dilation[1] == 1 ? weight.dim(3) : 1;
  const std::int64_t start = tile.row * y.dim(1) + tile.column;
  const auto at = [&](const char* name, std::int64_t offset) {
    return call.count(name) > 0 ? call.input(name).as<float>() + offset : nullptr;
  };
  for_this_cpu([]<VectorWidth Width>() { return &multiply_windows<Width>; })(
      {find_windows(call, c, tile, run), tile.rows, weight.dim(2) * weight.dim(3) / run,
       weight.dim(1) * run, at("weight", tile.column), tile.columns, at("bias", tile.column),
       at("residual", start), y.as<float>() + start, y.dim(1), rectifies});
}

}  // namespace

void copy_patches(const Call& call, const Convolution& c, const Tile& tile, const View& patches) {
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  const View& y = call.output("y");
  const std::int64_t inputs = x.dim(1) / c.groups;
  const std::int64_t taps = weight.dim(2) * weight.dim(3);
  const std::int64_t bytes = inputs * size_of(patches.dtype);
  for (std::int64_t i = 0; i < tile.rows; ++i) {
    for_each_tap(c, x, weight, {y, tile.row + i}, [&](std::int64_t tap, std::int64_t pixel) {
      void* to = element_at(patches, (i * taps + tap) * inputs);
      if (pixel < 0) {
        std::memset(to, 0, bytes);
      } else if (x.dtype == patches.dtype) {
        std::memcpy(to, element_at(x, pixel + tile.matrix * inputs), bytes);
      } else {
        convert_run({to, patches.dtype}, {element_at(x, pixel + tile.matrix * inputs), x.dtype},
                    inputs);
      }
    });
  }
}

void convolve_plainly(Tactic& t) {
  t.last_resort();
  arrange_channels_last(t, row_major(4));
  use(t, add_plainly, true);
}

void convolve_by_gemms(Tactic& t) {
  const Convolution c(t);
  t.guard(!(c.is_transposed && c.groups > 1) && !is_depthwise(t).always());
  arrange_channels_last(t, c.is_transposed ? Order{1, 2, 3, 0} : channels_last);
  use(t, add_by_im2col, true);
}

void convolve_windows(Tactic& t) {
  const Convolution c(t);
  t.guard(t.input("x").dtype() == f32 && t.output("y").dtype() == f32 && !c.is_transposed &&
          !is_depthwise(t).always());
  arrange_channels_last(t, {2, 3, 1, 0});
  const Epilogue epilogue = activated_epilogue(t, 1);
  t.callback([c, epilogue,
              rectifies = library_epilogue(epilogue) == LibraryEpilogue::relu](const Call& call) {
    const View& y = call.output("y");
    const std::int64_t outputs = y.dim(1) / c.groups;
    const auto each = [&](Tile tile) {
      tile.column += tile.matrix * outputs;
      multiply_tile(call, c, tile, rectifies);
      const std::int64_t rows = tile.columns == y.dim(1) ? tile.rows : 1;
      for (std::int64_t i = tile.row; i < tile.row + tile.rows && !rectifies; i += rows)
        epilogue.store(call, i, tile.column, rows * tile.columns,
                       y.as<float>() + i * y.dim(1) + tile.column);
    };
    for_each_tile(call, c.groups, y.size() / y.dim(1), outputs, std::cref(each),
                  {.column_unit = window_columns});
  });
}

void convolve_depthwise(Tactic& t) {
  t.guard(is_depthwise(t));
  arrange_channels_last(t, {1, 2, 3, 0});
  use(t, add_depthwise, false);
}

}  // namespace opweld

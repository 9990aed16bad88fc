#include "builtins/gemm/gemm.hpp"

#include <algorithm>
#include <array>

#include "builtins/arrangement.hpp"
#include "builtins/gemm/hopper_gemm.hpp"
#include "codegen/cpu/loops.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "device/cpu.hpp"
#include "embedded/gemm.cu.hpp"

namespace opweld {

void for_each_tile(const Call& call, std::int64_t batch, std::int64_t rows, std::int64_t columns,
                   const std::function<void(const Tile&)>& compute, const TileLimits& limits) {
  constexpr std::int64_t vector_rows = 16;
  const std::int64_t threads = ceil_divide(thread_count(), batch);
  // Each tile copies one operand and streams the other, so tiles are few and near to square.
  const std::int64_t wanted = rows < 2 * columns && rows <= limits.most_rows + vector_rows
                                  ? 1
                                  : round_up(ceil_divide(rows, limits.most_rows), threads);
  const std::int64_t tile_rows = round_up(ceil_divide(rows, wanted), vector_rows);
  const std::int64_t tile_columns =
      round_up(ceil_divide(columns, ceil_divide(threads, wanted)), limits.column_unit);
  const std::int64_t row_tiles = ceil_divide(rows, tile_rows);
  const std::int64_t column_tiles = ceil_divide(columns, tile_columns);
  call.parallel_for(batch * row_tiles * column_tiles, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t tile = begin; tile < end; ++tile) {
      check_interruption();
      const std::int64_t row = tile / column_tiles % row_tiles * tile_rows;
      const std::int64_t column = tile % column_tiles * tile_columns;
      compute({tile / column_tiles / row_tiles, row, std::min(tile_rows, rows - row), column,
               std::min(tile_columns, columns - column)});
    }
  });
}

void finish_tile(const Call& call, const Epilogue& epilogue, const Tile& tile, int column_axis,
                 const std::function<void(const Tile&, const Floats&)>& sum) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const View& y = call.output("y");
  const std::int64_t width = y.dim(column_axis);
  const auto summed = [&](int half) {
    const bool is_in_y = y.dtype == f32 && !epilogue.is_paired();
    if (!is_in_y)
      scratch[half].resize(std::max(std::ssize(scratch[half]), tile.rows * tile.columns));
    const Floats sums = is_in_y ? Floats(y, tile.row * width + tile.column, tile.rows, tile.columns,
                                         width, scratch[half])
                                : Floats({scratch[half].data()}, 0, tile.rows, tile.columns,
                                         tile.columns, scratch[half]);
    Tile own = tile;
    own.column += half * width;
    sum(own, sums);
    return sums;
  };
  const Floats first = summed(0);
  const Floats second = epilogue.is_paired() ? summed(1) : first;
  const std::int64_t rows = tile.columns == width ? tile.rows : 1;
  for (std::int64_t i = 0; i < tile.rows; i += rows) {
    epilogue.store(call, tile.row + i, tile.column, rows * tile.columns,
                   first.data + i * first.stride, second.data + i * second.stride);
  }
}

void compute_linear(const Call& call, const Epilogue& epilogue,
                    const std::function<void(const Tile&, const Floats&)>& sum) {
  const View& y = call.output("y");
  const auto each = [&](const Tile& tile) { finish_tile(call, epilogue, tile, -1, sum); };
  for_each_tile(call, 1, y.size() / y.dim(-1), y.dim(-1), std::cref(each), tiles_of_rows);
}

void start_tile(const Call& call, const Tile& tile, std::int64_t width, const Floats& sums) {
  thread_local std::array<std::vector<float>, 2> scratch;
  const float* bias = call.count("bias") > 0
                          ? read_floats(call.input("bias"), tile.column, tile.columns, scratch[0])
                          : nullptr;
  const View* residual = call.count("residual") > 0 ? &call.input("residual") : nullptr;
  for (std::int64_t i = 0; i < tile.rows; ++i) {
    float* row = sums.data + i * sums.stride;
    if (bias != nullptr) {
      std::copy_n(bias, tile.columns, row);
    } else {
      std::fill_n(row, tile.columns, 0);
    }
    if (residual == nullptr) continue;
    const float* addends =
        read_floats(*residual, (tile.row + i) * width + tile.column, tile.columns, scratch[1]);
    static const Loop add = find_loop(Opcode::add, f32);
    add(row, std::array<const void*, 2>{row, addends}.data(), tile.columns);
  }
}

void TiledGemm::launch(Tactic& t, const Epilogue& epilogue) const {
  const TensorDesc y = t.output("y");
  const Argument null = t.on_device(0);
  const RowCount count(t, rows);
  const Shape sizes{count.most,      y.dim(-1),    depth,           a.row_stride,
                    a.column_stride, b.row_stride, b.column_stride, scale ? scale->rank() : 0};
  t.last_resort();
  t.kernel("gemm_in_tiles", dtype, bias && *bias ? bias->dtype() : dtype, batch.size())
      .source(with_device_parts(epilogue.source(t, 1).append(embedded::gemm_cu)))
      .grid(volume(batch) * cdiv(count.most, 16) * cdiv(y.dim(-1), 16))
      .block(16, 16)
      .args(a.data, b.data, scale ? *scale : null, bias ? *bias : null, residual ? *residual : null,
            epilogue.argument(), count.counted, sizes, batch, a.batch_strides, b.batch_strides);
}

Shape linear_shape(Signature& s, DType result) {
  const TensorDesc x = s.input("x");
  const TensorDesc weight = s.input("weight");
  activation_of(s);
  s.require(weight.rank() == 2 && x.rank() > 0, "weight must be [out, in], and x [..., in]");
  s.require(weight.dim(1) == x.dim(-1), "weight does not fit x");
  s.require(x.dim(-1) > 0, "the last axis of x must not be empty");
  s.require(weight.dtype() == x.dtype(), "weight must have the type of x");
  if (const TensorDesc bias = s.input("bias")) {
    s.require(
        bias.shape() == Shape{weight.dim(0)} && (bias.dtype() == result || size_of(result) == 1),
        "bias does not fit weight");
  }
  Shape shape = x.shape();
  shape.back() = weight.dim(0);
  return shape;
}

Shape shape_with_residual(Signature& s) {
  const DType dtype = s.input("x").dtype();
  Shape shape = linear_shape(s, dtype);
  if (const TensorDesc residual = s.input("residual")) {
    s.require(residual.shape() == shape && residual.dtype() == dtype,
              "residual must have the type and shape of the result of x and weight");
  }
  return shape;
}

GpuGemm describe_linear(const Call& call) {
  const View& x = call.input("x");
  const View& weight = call.input("weight");
  return {{x},
          {weight, true},
          call.output("y"),
          x.size() / x.dim(-1),
          weight.dim(0),
          weight.dim(1),
          1,
          call.count("bias") > 0 ? &call.input("bias") : nullptr};
}

void linear_with_cublas(Tactic& t, const Epilogue& epilogue, bool tf32,
                        std::function<GpuGemm(const Call&)> describe) {
  t.guard(!has_hopper_tactics(t) ||
          !RowCount(t, volume(leading(t.input("x").shape(), 1))).is_counted());
  multiply_with_cublas(t, epilogue, tf32, std::move(describe));
}

TiledGemm tiled_linear(const Tactic& t) {
  const TensorDesc x = t.input("x");
  const Dim depth = x.dim(-1);
  return {x.dtype(),
          {x, {}, depth, 1},
          {t.input("weight"), {}, 1, depth},
          {},
          volume(leading(x.shape(), 1)),
          depth,
          t.input("bias")};
}

}  // namespace opweld

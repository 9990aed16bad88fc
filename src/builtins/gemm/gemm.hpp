// What the operators that multiply matrices share.
#pragma once

#include "builtins/activations.hpp"
#include "builtins/gemm/multiply.hpp"
#include "opweld/epilogue.hpp"
#include "vendor/cublas.hpp"

namespace opweld {

/// The extents of all axes but the last `count`.
inline Shape leading(const Shape& values, int count) {
  return {values.begin(), values.end() - count};
}

/// Sums of more than this many GEMMs of int8 could overflow 32 bits.
constexpr std::int64_t max_integer_depth = 1 << 16;

/// A part of a result.
struct Tile {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

struct TileLimits {
  std::int64_t most_rows = 512;
  std::int64_t column_unit = 48;
};

/// For a `b` that is read where it lies. Small tiles cost nothing then, and stay in the cache.
inline constexpr TileLimits tiles_of_rows{128};

/// Shares out a batch of results among the host's threads.
void for_each_tile(const Call& call, std::int64_t batch, std::int64_t rows, std::int64_t columns,
                   const std::function<void(const Tile&)>& compute, const TileLimits& limits = {});

/// Makes a tile of y: `sum` writes the GEMM's columns that it is given, and the epilogue takes
/// them while they are still in the cache.
void finish_tile(const Call& call, const Epilogue& epilogue, const Tile& tile, int column_axis,
                 const std::function<void(const Tile&, const Floats& sums)>& sum);

/// `finish_tile` for all the tiles of a y whose last axis has the columns.
void compute_linear(const Call& call, const Epilogue& epilogue,
                    const std::function<void(const Tile&, const Floats& sums)>& sum);

/// Fills a tile's sums, in rows of `width` elements, with the call's bias and residual.
void start_tile(const Call& call, const Tile& tile, std::int64_t width, const Floats& sums);

/// A tensor as a batch of matrices.
struct Matrices {
  Argument data;
  Shape batch_strides;
  Dim row_stride;
  Dim column_stride;
};

/// y = epilogue(scale * a @ b + bias + residual), by the plain kernel that takes any strides.
struct TiledGemm {
  DType dtype;
  Matrices a;
  Matrices b;
  Shape batch;
  Dim rows;
  Dim depth;

  std::optional<TensorDesc> bias;
  std::optional<TensorDesc> scale;
  std::optional<TensorDesc> residual;

  void launch(Tactic& t, const Epilogue& epilogue) const;
};

/// For `linear` and `quantized_linear`, whose inputs start with x, weight and bias.
Shape linear_shape(Signature& s, DType result);
/// The same for a result of x's type, to which the input `residual` is added.
Shape shape_with_residual(Signature& s);
GpuGemm describe_linear(const Call& call);
/// Gives it to cuBLASLt, unless that would wait for a count of rows that another tactic need not.
void linear_with_cublas(Tactic& t, const Epilogue& epilogue, bool tf32,
                        std::function<GpuGemm(const Call&)> describe);
TiledGemm tiled_linear(const Tactic& t);

}  // namespace opweld

// What the operators that multiply matrices share.
#pragma once

#include "ops/activations.hpp"
#include "ops/cublas.hpp"
#include "ops/onednn.hpp"

namespace opweld {

/// The extents of all axes but the last `count`.
inline Shape leading(const Shape& values, int count) {
  return {values.begin(), values.end() - count};
}

using Multiply = void (*)(const Product&, const Floats&, const Floats&, const Floats&);

/// What `multiply` does, with no library and with sums in f64.
void multiply_plainly(const Product& product, const Floats& a, const Floats& b, const Floats& c);

/// A part of a result.
struct Tile {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// Shares out a batch of results among the host's threads.
void for_each_tile(const Call& call, std::int64_t batch, std::int64_t rows, std::int64_t columns,
                   const std::function<void(const Tile&)>& compute);

/// A tensor as a batch of matrices.
struct Matrices {
  Argument data;
  Shape batch_strides;
  Dim row_stride;
  Dim column_stride;
};

/// y = activation(scale * a @ b + bias), by the plain kernel that takes any strides.
struct TiledProduct {
  DType dtype;
  Matrices a;
  Matrices b;
  Shape batch;
  Dim rows;
  Dim depth;
  int activation = -1;
  std::optional<TensorDesc> bias;
  std::optional<TensorDesc> scale;

  void launch(Tactic& t) const;
};

/// For `linear` and `quantized_linear`, whose inputs start with x, weight and bias.
void linear_shapes(Signature& s, DType result);
GpuProduct describe_linear(const Call& call);
TiledProduct tiled_linear(const Tactic& t);

}  // namespace opweld

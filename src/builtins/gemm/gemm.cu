// `sizes` as the tactic passes it. The columns are those of y.
struct Sizes {
  i64 rows, columns, depth;
  i64 a_row_stride, a_depth_stride, b_depth_stride, b_column_stride, scale_stride;
};

// A block of 16 x 16 threads computes that tile of y, one element each, through shared memory.
template <class T, class Addend, int BatchRank>
__global__ void gemm_in_tiles(const T* a, const T* b, const float* scale, const Addend* bias,
                              const Addend* residual, Epilogue epilogue, const void* counted_rows,
                              Sizes sizes, Extents batch, Extents a_strides, Extents b_strides) {
  __shared__ float a_tile[16][17];
  __shared__ float b_tile[16][17];
  constexpr int halves = Epilogue::is_paired ? 2 : 1;
  const i64 rows = row_count(sizes.rows, counted_rows);
  const u32 column_tiles = (sizes.columns + 15) / 16;
  const u32 row_tiles = (sizes.rows + 15) / 16;
  const u32 matrix = blockIdx.x / column_tiles / row_tiles;
  const i64 row = i64(blockIdx.x / column_tiles % row_tiles) * 16 + threadIdx.y;
  const i64 first_column = i64(blockIdx.x % column_tiles) * 16;
  const i64 loaded_column = first_column + threadIdx.y;
  a += offset_of<BatchRank>(matrix, batch, a_strides) + row * sizes.a_row_stride;
  b += offset_of<BatchRank>(matrix, batch, b_strides) + loaded_column * sizes.b_column_stride;

  float sums[2] = {};
  for (int half = 0; half < halves; ++half, b += sizes.columns * sizes.b_column_stride) {
    for (i64 k = threadIdx.x; k < sizes.depth + threadIdx.x; k += 16) {
      a_tile[threadIdx.y][threadIdx.x] =
          row < rows && k < sizes.depth ? float(a[k * sizes.a_depth_stride]) : 0;
      b_tile[threadIdx.y][threadIdx.x] =
          loaded_column < sizes.columns && k < sizes.depth ? float(b[k * sizes.b_depth_stride]) : 0;
      __syncthreads();
      for (int i = 0; i < 16; ++i) sums[half] += a_tile[threadIdx.y][i] * b_tile[threadIdx.x][i];
      __syncthreads();
    }
  }

  const i64 column = first_column + threadIdx.x;
  if (row >= rows || column >= sizes.columns) return;
  for (int half = 0; half < halves; ++half) {
    const i64 own = half * sizes.columns + column;
    if (scale != nullptr) sums[half] *= scale[own * sizes.scale_stride];
    if (bias != nullptr) sums[half] += bias[own];
    if (residual != nullptr)
      sums[half] += residual[(matrix * rows + row) * halves * sizes.columns + own];
  }
  epilogue.store<1>(matrix * rows + row, column, sums, sums + 1);
}

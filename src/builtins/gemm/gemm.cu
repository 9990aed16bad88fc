// A block of 16 x 16 threads computes that tile of y, one element each, through shared memory.
// `sizes` has the rows, columns and depth; then the strides of a's rows and depth, and of b's depth
// and columns; and last the stride of `scale`.
template <class T, class Addend, class Result, int Activation, int BatchRank>
__global__ void gemm_in_tiles(const T* a, const T* b, const float* scale, const Addend* bias,
                              const Addend* residual, Result* y, float output_factor,
                              const void* counted_rows, Extents sizes, Extents batch,
                              Extents a_strides, Extents b_strides) {
  __shared__ float a_tile[16][17];
  __shared__ float b_tile[16][17];
  const i64 rows = row_count(sizes[0], counted_rows), columns = sizes[1], depth = sizes[2];
  const u32 column_tiles = (columns + 15) / 16;
  const u32 row_tiles = (sizes[0] + 15) / 16;
  const u32 matrix = blockIdx.x / column_tiles / row_tiles;
  const i64 row = i64(blockIdx.x / column_tiles % row_tiles) * 16 + threadIdx.y;
  const i64 first_column = i64(blockIdx.x % column_tiles) * 16;
  const i64 loaded_column = first_column + threadIdx.y;
  a += offset_of<BatchRank>(matrix, batch, a_strides) + row * sizes[3];
  b += offset_of<BatchRank>(matrix, batch, b_strides) + loaded_column * sizes[6];

  float sum = 0;
  for (i64 k = threadIdx.x; k < depth + threadIdx.x; k += 16) {
    a_tile[threadIdx.y][threadIdx.x] = row < rows && k < depth ? float(a[k * sizes[4]]) : 0;
    b_tile[threadIdx.y][threadIdx.x] =
        loaded_column < columns && k < depth ? float(b[k * sizes[5]]) : 0;
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += a_tile[threadIdx.y][i] * b_tile[threadIdx.x][i];
    __syncthreads();
  }

  const i64 column = first_column + threadIdx.x;
  if (row >= rows || column >= columns) return;
  if (scale != nullptr) sum *= scale[column * sizes[7]];
  if (bias != nullptr) sum += bias[column];
  const i64 at = (matrix * rows + row) * columns + column;
  if (residual != nullptr) sum += residual[at];
  y[at] = Result(activated<Activation>(sum) * output_factor);
}

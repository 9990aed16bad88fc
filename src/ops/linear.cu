// A block of 16 x 16 threads computes that tile of y, one element each, through shared memory.
// `Activation` is -1 for none, then relu, gelu and gelu_tanh.
template <class T, int Activation>
__global__ void linear_in_tiles(const T* x, const T* weight, const T* bias, T* y, i64 rows,
                                i64 columns, i64 depth) {
  __shared__ float x_tile[16][17];
  __shared__ float weight_tile[16][17];
  const i64 column_tiles = (columns + 15) / 16;
  const i64 row = blockIdx.x / column_tiles * 16 + threadIdx.y;
  const i64 first_column = blockIdx.x % column_tiles * 16;
  const i64 loaded_column = first_column + threadIdx.y;
  float sum = 0;
  for (i64 k = threadIdx.x; k < depth + threadIdx.x; k += 16) {
    x_tile[threadIdx.y][threadIdx.x] = row < rows && k < depth ? float(x[row * depth + k]) : 0;
    weight_tile[threadIdx.y][threadIdx.x] =
        loaded_column < columns && k < depth ? float(weight[loaded_column * depth + k]) : 0;
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += x_tile[threadIdx.y][i] * weight_tile[threadIdx.x][i];
    __syncthreads();
  }
  const i64 column = first_column + threadIdx.x;
  if (row >= rows || column >= columns) return;
  if (bias != nullptr) sum += bias[column];
  if (Activation == 0) sum = sum < 0 ? 0 : sum;
  if (Activation == 1) sum *= 0.5f + 0.5f * erff(sum * 0.70710678f);
  if (Activation == 2) sum *= 0.5f + 0.5f * tanhf(0.79788456f * sum * (1 + 0.044715f * sum * sum));
  y[row * columns + column] = T(sum);
}

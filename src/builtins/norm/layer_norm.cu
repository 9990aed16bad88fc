// A warp normalises one row, which it holds in registers: each lane has `Chunks` vectors of `N`.
// With `Early`, the weight and bias are constants, and load while the previous kernel still runs.
// Unless `Centred`, the mean is taken to be zero. Unless `Rotation` is 0, `steps` gets the row
// rotated and quantised, and y may be null.
template <class T, bool Centred, int N, int Chunks, bool Early, class Step, int Rotation>
__global__ void layer_norm_in_warp(const T* x, const T* weight, const T* bias, const T* residual,
                                   T* y, i64 rows, const void* counted_rows, i64 residual_rows,
                                   int width, float epsilon, Step* steps, float factor,
                                   Fault* nan) {
  const i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  const auto column = [](int chunk) { return int(chunk * 32 + threadIdx.x) * N; };
  const auto load_row = [&](const T* from, Vector<T, N>(&to)[Chunks]) {
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      to[c] = from != nullptr && column(c) < width ? load<N>(from + column(c)) : Vector<T, N>{};
    }
  };
  const i64 residual_row = residual_rows == rows ? row : row % residual_rows;
  Vector<T, N> weights[Chunks], biases[Chunks], inputs[Chunks], residuals[Chunks];
  release_next_kernel();
  if (!Early) wait_for_previous_kernel();
  load_row(weight, weights);
  load_row(bias, biases);
  if (Early) wait_for_previous_kernel();
  if (row >= row_count(rows, counted_rows)) return;
  load_row(x + row * width, inputs);
  load_row(residual != nullptr ? residual + residual_row * width : nullptr, residuals);

  float values[Chunks][N];
  float sum = 0;
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += values[c][i] = float(inputs[c][i]) + float(residuals[c][i]);
  }
  const float mean = Centred ? lane_sum(sum) / width : 0;
  float squares = 0;
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[c][i] = column(c) < width ? values[c][i] - mean : 0;
      squares += values[c][i] * values[c][i];
    }
  }
  const float scale = rsqrtf(lane_sum(squares) / width + epsilon);
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    Vector<T, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = T(values[c][i] * scale * weights[c][i] + biases[c][i]);
    const i64 at = row * width + column(c);
    if (column(c) < width && (Rotation == 0 || y != nullptr)) store(y + at, result);
    if constexpr (Rotation > 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) values[c][i] = float(result[i]);
      const auto narrow = rotated<Step, Rotation>(values[c], factor, nan);
      if (column(c) < width) store(steps + at, narrow);
    }
  }
}

// A block of 32 x 8 threads normalises one row of any width and alignment, reading it three times.
template <class T, bool Centred>
__global__ void layer_norm_in_block(const T* x, const T* weight, const T* bias, const T* residual,
                                    T* y, i64 rows, const void* counted_rows, i64 residual_rows,
                                    i64 width, float epsilon) {
  __shared__ float partial[8];
  const i64 row = blockIdx.x;
  if (row >= row_count(rows, counted_rows)) return;
  const int first = threadIdx.y * 32 + threadIdx.x;
  const auto value = [&](i64 i) {
    return float(x[row * width + i]) +
           (residual ? float(residual[row % residual_rows * width + i]) : 0);
  };
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (i64 i = first; i < width; i += 256) sum += term(i);
    sum = lane_sum(sum);
    __syncthreads();
    if (threadIdx.x == 0) partial[threadIdx.y] = sum;
    __syncthreads();
    return lane_sum<8>(partial[threadIdx.x % 8]) / width;
  };
  const float mean = Centred ? mean_of(value) : 0;
  const float variance = mean_of([&](i64 i) { return (value(i) - mean) * (value(i) - mean); });
  const float scale = rsqrtf(variance + epsilon);
  for (i64 i = first; i < width; i += 256) {
    y[row * width + i] = T((value(i) - mean) * scale * weight[i] + (bias ? float(bias[i]) : 0));
  }
}

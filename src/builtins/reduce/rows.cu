// `Threads` threads along x share one row, and read it three times.
template <class T, int Threads>
__global__ void softmax(const T* x, T* y, i64 rows, i64 width) {
  const i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  x += row * width;
  wait_for_previous_kernel();
  release_next_kernel();
  float peak = -infinity();
  for (i64 i = threadIdx.x; i < width; i += Threads) peak = fmaxf(peak, x[i]);
  peak = across_row<Threads>(peak, [](float a, float b) { return fmaxf(a, b); });
  if (peak == -infinity()) peak = 0;
  float sum = 0;
  for (i64 i = threadIdx.x; i < width; i += Threads) sum += expf(x[i] - peak);
  sum = row_sum<Threads>(sum);
  const float scale = sum == 0 ? 0 : 1 / sum;
  for (i64 i = threadIdx.x; i < width; i += Threads)
    y[row * width + i] = T(expf(x[i] - peak) * scale);
}

// A warp takes one row, 32 elements at a time.
template <class T, class Result, class Sum>
__global__ void cumsum(const T* x, Result* y, i64 rows, i64 width) {
  const i64 row = i64(blockIdx.x) * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  wait_for_previous_kernel();
  release_next_kernel();
  Sum carried = 0;
  for (i64 i = threadIdx.x; i - threadIdx.x < width; i += 32) {
    Sum sum = i < width ? Sum(x[row * width + i]) : 0;
    for (int step = 1; step < 32; step *= 2) {
      const Sum earlier = __shfl_up_sync(~0u, sum, step);
      if (threadIdx.x >= step) sum += earlier;
    }
    if (i < width) y[row * width + i] = Result(carried + sum);
    carried += __shfl_sync(~0u, sum, 31);
  }
}

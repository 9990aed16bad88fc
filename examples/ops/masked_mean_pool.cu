// A block of 64 x 16 threads pools one row of the batch. A thread sums `Lanes` columns over every
// 16th token; the block adds up the 16 sums, keeps the means in `means`, and then scales them.
template <class T, class Mask, int Lanes>
__global__ __launch_bounds__(1024) void masked_mean_pool(const T* x, const Mask* mask, T* y,
                                                         float* means, int tokens, int width,
                                                         bool normalize) {
  struct alignas(sizeof(T) * Lanes) Vector {
    T lanes[Lanes];
  };
  __shared__ float partial[16][Lanes][64 + 4];
  __shared__ int partial_counts[16];
  __shared__ float warp_squares[32];
  const int thread = threadIdx.y * 64 + threadIdx.x;
  const long row = blockIdx.x;
  opweld::wait_for_previous_kernel();
  opweld::release_next_kernel();

  float squares = 0;
  for (int first = 0; first < width; first += 64 * Lanes) {
    const int column = first + threadIdx.x * Lanes;
    float sums[Lanes] = {};
    int count = 0;
#pragma unroll 8
    for (long token = row * tokens + threadIdx.y; token < (row + 1) * tokens && column < width;
         token += 16) {
      const Vector vector = *reinterpret_cast<const Vector*>(x + token * width + column);
      const bool seen = mask[token] != 0;
      count += seen;
      for (int i = 0; i < Lanes; ++i) sums[i] += seen ? float(vector.lanes[i]) : 0;
    }
    for (int i = 0; i < Lanes; ++i) partial[threadIdx.y][i][threadIdx.x] = sums[i];
    if (threadIdx.x == 0) partial_counts[threadIdx.y] = count;
    __syncthreads();
    if (thread < 64 * Lanes && first + thread < width) {
      float sum = 0;
      int total = 0;
      for (int i = 0; i < 16; ++i) {
        sum += partial[i][thread % Lanes][thread / Lanes];
        total += partial_counts[i];
      }
      const float mean = means[row * width + first + thread] = sum / max(total, 1);
      squares += mean * mean;
    }
    __syncthreads();
  }

  const auto warp_sum = [](float value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
  };
  squares = warp_sum(squares);
  if (thread % 32 == 0) warp_squares[thread / 32] = squares;
  __syncthreads();
  const float length = sqrtf(warp_sum(warp_squares[thread % 32]));
  const float scale = normalize ? 1 / fmaxf(length, 1e-12f) : 1;
  for (int i = thread; i < width; i += 1024) y[row * width + i] = T(means[row * width + i] * scale);
}

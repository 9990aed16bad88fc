// Every block here has 1024 threads.

// The sum of `value` over the block's earlier threads; `total` gets the sum over all of them.
__device__ long sum_before(long value, long& total) {
  __shared__ long warp_sums[32];
  const int lane = threadIdx.x % 32;
  const auto running_sum = [lane](long sum) {
    for (int step = 1; step < 32; step *= 2) {
      const long earlier = __shfl_up_sync(~0u, sum, step);
      if (lane >= step) sum += earlier;
    }
    return sum;
  };
  const long in_warp = running_sum(value);
  __syncthreads();
  if (lane == 31) warp_sums[threadIdx.x / 32] = in_warp;
  __syncthreads();
  const long warps = running_sum(warp_sums[lane]);
  total = __shfl_sync(~0u, warps, 31);
  return __shfl_sync(~0u, warps - warp_sums[lane], threadIdx.x / 32) + in_warp - value;
}

// A block counts the non-zeros among its 1024 elements.
template <class T>
__global__ __launch_bounds__(1024) void count_non_zero(const T* x, long size, long* counts) {
  const long i = blockIdx.x * 1024L + threadIdx.x;
  const int count = __syncthreads_count(i < size && float(x[i]) != 0);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// One block replaces each count by the sum of those before it, and writes the total.
__global__ __launch_bounds__(1024) void scan_counts(long* counts, long blocks, long* total) {
  long carried = 0;
  for (long i = threadIdx.x; i - threadIdx.x < blocks; i += 1024) {
    long sum = 0;
    const long before = sum_before(i < blocks ? counts[i] : 0, sum);
    if (i < blocks) counts[i] = carried + before;
    carried += sum;
  }
  if (threadIdx.x == 0) *total = carried;
}

// A thread whose element is not zero writes its index, in the row that the scan gives it.
template <class T>
__global__ __launch_bounds__(1024) void write_indices(const T* x, long size, const long* starts,
                                                      int rank, opweld::Extents shape,
                                                      long* indices) {
  long rest = blockIdx.x * 1024L + threadIdx.x;
  const bool found = rest < size && float(x[rest]) != 0;
  long unused = 0;
  const long row = starts[blockIdx.x] + sum_before(found, unused);
  for (int axis = rank - 1; found && axis >= 0; --axis) {
    indices[row * rank + axis] = rest % shape[axis];
    rest /= shape[axis];
  }
}

// A kernel file as a CUDA project has it, with its launcher. opweld takes only the kernel.
#include <cuda.h>
#include <stdio.h>

#include <algorithm>
#include <cub/cub.cuh>

#include "params.hpp"

namespace {

// A block divides one row by its length.
template <int Threads>
__global__ void normalize(Params p) {
  using Reduce = cub::BlockReduce<float, Threads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ float length;
  const int width = p.x.dims[1];
  const float* row = p.x.data + blockIdx.x * p.x.stride;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += Threads) squares += row[i] * row[i];
  squares = Reduce(storage).Sum(squares);
  if (threadIdx.x == 0) length = std::max(sqrtf(squares), p.eps);
  __syncthreads();
  float* y = p.y + std::int64_t{blockIdx.x} * width;
  for (int i = threadIdx.x; i < width; i += Threads) y[i] = row[i] / length;
}

}  // namespace

void launch_normalize(const Params& p, cudaStream_t stream) {
  normalize<128><<<p.x.dims[0], 128, 0, stream>>>(p);
  if (cudaGetLastError() != cudaSuccess) fprintf(stderr, "normalize could not be launched\n");
}

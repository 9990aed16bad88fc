// A thread copies one of `count` elements, from a source of `size`.
__global__ void copy(const float* x, float* y, int size, int count) {
  if (threadIdx.x < count) y[threadIdx.x] = x[threadIdx.x % size];
}

__global__ void copy_earlier(const float* x, float* y, int size) {
  const int i = threadIdx.x;
  if (i < size) y[i] = x[i - 1];
}

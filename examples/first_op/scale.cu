// A thread computes one element.
template <class T>
__global__ void scale(const T* x, T* y, long count, float factor) {
  const long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] = T(float(x[i]) * factor);
}

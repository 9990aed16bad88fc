// A thread computes one element, from x repeated to the length of y.
__global__ void affine(const float* x, long period, float* y, long count, float scale, float offset,
                       const float* more, float* scratch) {
  const long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= count) return;
  scratch[i] = x[i % period] * scale + offset;
  y[i] = scratch[i] + (more != nullptr ? *more : 0);
}

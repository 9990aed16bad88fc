// A thread copies one element.
template <class From, class To>
__global__ void bitcast(const From* x, To* y, i64 count) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < count) y[at] = reinterpret_cast<const To*>(x)[at];
}

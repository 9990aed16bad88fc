// The threads along x share `run` neighbouring elements of y, which lie in one row. They find that
// row's source once, and then copy.
template <class T>
__global__ void circ_pad(const T* x, T* y, long count, long run, int rank, opweld::Extents x_shape,
                         opweld::Extents y_shape, opweld::Extents before) {
  const long first = (long(blockIdx.x) * blockDim.y + threadIdx.y) * run;
  if (first >= count) return;
  const auto wrapped = [](long index, long extent) {
    return index < 0 ? index + extent : index >= extent ? index - extent : index;
  };
  long rest = first;
  long stride = 1;
  long column = 0;
  long width = 0;
#pragma unroll
  for (int axis = 7; axis >= 0; --axis) {
    if (axis >= rank) continue;
    const long index = rest % y_shape[axis] - before[axis];
    if (axis == rank - 1) {
      column = index;
      width = x_shape[axis];
    } else {
      x += wrapped(index, x_shape[axis]) * stride;
    }
    rest /= y_shape[axis];
    stride *= x_shape[axis];
  }
  for (long i = threadIdx.x; i < run; i += blockDim.x) y[first + i] = x[wrapped(column + i, width)];
}

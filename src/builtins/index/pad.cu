// A thread writes one element. The axes come in y's order in memory, and `Mode` is 0 for a
// constant, 1 to reflect and 2 to replicate.
template <class T, class Index, int Rank, int Mode>
__global__ void pad(const T* x, T* y, i64 count, Extents x_shape, Extents x_strides,
                    Extents y_shape, Extents before, T value) {
  const Index at = thread_index<Index>();
  if (at >= count) return;
  Index rest = at;
  i64 offset = 0;
  bool is_inside = true;
#pragma unroll
  for (int axis = Rank - 1; axis >= 0; --axis) {
    const i64 last = x_shape[axis] - 1;
    i64 index = i64(rest % Index(y_shape[axis])) - before[axis];
    rest /= Index(y_shape[axis]);
    is_inside &= Mode != 0 || (index >= 0 && index <= last);
    if (index < 0) index = Mode == 1 ? -index : 0;
    if (index > last) index = Mode == 1 ? 2 * last - index : last;
    offset += index * x_strides[axis];
  }
  y[at] = is_inside ? x[offset] : value;
}

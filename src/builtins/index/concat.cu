// A thread copies `Bytes` bytes of one input to their place in the result.
template <class Index, int Rank, int Bytes>
__global__ void place_part(const void* x, void* y, i64 count, Extents shape, Extents x_strides,
                           Extents y_strides, i64 start) {
  using Word = Vector<u8, Bytes>;
  const Index at = thread_index<Index>();
  if (at >= count) return;
  wait_for_previous_kernel();
  release_next_kernel();
  static_cast<Word*>(y)[start + offset_of<Rank>(at, shape, y_strides)] =
      static_cast<const Word*>(x)[offset_of<Rank>(at, shape, x_strides)];
}

// Copies between any two arrangements of one shape; a thread moves one element. It walks the
// destination with its channels padded, and writes zeros there.
template <class Word>
__global__ void reformat(const Word* from, Word* to, i64 count, int rank, Extents shape,
                         Extents from_strides, Extents to_strides, int channel_axis, i64 channels,
                         int from_axis, int from_lanes, int to_lanes) {
  i64 rest = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (rest >= count) return;
  i64 source = 0;
  i64 destination = 0;
  bool is_padding = false;
#pragma unroll
  for (int axis = 7; axis >= 0; --axis) {
    if (axis >= rank) continue;
    const i64 index = rest % shape[axis];
    rest /= shape[axis];
    const int lanes_in = axis == from_axis ? from_lanes : 1;
    const int lanes_out = axis == channel_axis ? to_lanes : 1;
    source += index / lanes_in * from_strides[axis] + index % lanes_in;
    destination += index / lanes_out * to_strides[axis] + index % lanes_out;
    is_padding |= axis == channel_axis && index >= channels;
  }
  to[destination] = is_padding ? Word(0) : from[source];
}

// One thread writes a shape's numbers.
__global__ void write_shape(Extents values, int count, i64* to) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) to[i] = values[i];
  }
}

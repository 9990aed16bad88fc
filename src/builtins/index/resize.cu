// The two neighbours that an index of the result lies between, and the weight of the second.
struct Between {
  int low, high;
  float weight;
};

// `Mode` is 0 for the nearest, 1 for bilinear, and 2 for that with the corners aligned.
template <int Mode>
Between source_of(i64 index, i64 from, i64 to) {
  const i64 numerator = Mode == 0   ? index * from
                        : Mode == 1 ? max((2 * index + 1) * from - to, i64(0))
                                    : index * (from - 1);
  const i64 denominator = Mode == 0 ? to : Mode == 1 ? 2 * to : max(to - 1, i64(1));
  const int low =
      numerator >> 32 == 0 ? u32(numerator) / u32(denominator) : numerator / denominator;
  return {low, min(low + 1, int(from) - 1), float(numerator - low * denominator) / denominator};
}

// A thread computes `N` neighbouring channels of one pixel.
template <class T, class Index, bool ChannelsLast, int N, int Mode>
__global__ void resize(const T* x, T* y, i64 count, Extents x_shape, Extents x_strides,
                       Extents y_shape) {
  const Index at = thread_index<Index>() * N;
  if (at >= count) return;
  const Pixel pixel = pixel_at<ChannelsLast>(at, y_shape);
  const Between rows = source_of<Mode>(pixel.row, x_shape[2], y_shape[2]);
  const Between columns = source_of<Mode>(pixel.column, x_shape[3], y_shape[3]);
  const auto read = [&](int row, int column) {
    return load<N>(x + Pixel{pixel.image, pixel.channel, row, column}.offset(x_strides));
  };
  wait_for_previous_kernel();
  release_next_kernel();
  Vector<T, N> result = read(rows.low, columns.low);
  if constexpr (Mode != 0) {
    const Vector<T, N> right = read(rows.low, columns.high), below = read(rows.high, columns.low),
                       corner = read(rows.high, columns.high);
    const auto mix = [](float a, float b, float weight) { return a * (1 - weight) + b * weight; };
#pragma unroll
    for (int i = 0; i < N; ++i) {
      result[i] = T(mix(mix(result[i], right[i], columns.weight),
                        mix(below[i], corner[i], columns.weight), rows.weight));
    }
  }
  store(y + at, result);
}

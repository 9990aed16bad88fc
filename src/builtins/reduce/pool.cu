// A thread pools one window of `N` neighbouring channels. `window` has the height and width of the
// window, then the strides, then the padding.
template <class T, class Index, bool ChannelsLast, int N, bool IsMax>
__global__ void pool(const T* x, T* y, i64 count, Extents x_shape, Extents x_strides,
                     Extents y_shape, Extents window, bool counts_padding) {
  const Index at = thread_index<Index>() * N;
  if (at >= count) return;
  Pixel pixel = pixel_at<ChannelsLast>(at, y_shape);
  const int top = pixel.row * window[2] - window[4];
  const int left = pixel.column * window[3] - window[5];
  const int bottom = min(top + window[0], x_shape[2]);
  const int right = min(left + window[1], x_shape[3]);
  float results[N];
  for (float& result : results) result = IsMax ? -infinity() : 0;
  wait_for_previous_kernel();
  release_next_kernel();
  for (pixel.row = max(top, 0); pixel.row < bottom; ++pixel.row) {
    for (pixel.column = max(left, 0); pixel.column < right; ++pixel.column) {
      const Vector<T, N> values = load<N>(x + pixel.offset(x_strides));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float value = values[i];
        results[i] = !IsMax                                 ? results[i] + value
                     : value > results[i] || value != value ? value
                                                            : results[i];
      }
    }
  }
  const int size =
      counts_padding ? window[0] * window[1] : (bottom - max(top, 0)) * (right - max(left, 0));
  Vector<T, N> vector;
#pragma unroll
  for (int i = 0; i < N; ++i) vector[i] = T(IsMax ? results[i] : results[i] / size);
  store(y + at, vector);
}

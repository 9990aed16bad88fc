// A thread computes one element of y, which is channels-last, as the residual is. `settings` has
// the two strides, paddings and dilations, and then the groups.
template <class T, bool Transposed, int Activation>
__global__ void convolve(const T* x, const T* weight, const T* bias, const T* residual, T* y,
                         i64 count, Extents x_shape, Extents x_strides, Extents weight_shape,
                         Extents weight_strides, Extents y_shape, Extents settings) {
  const u64 at = thread_index<u64>();
  if (at >= count) return;
  const Pixel pixel = pixel_at<true>(at, y_shape);
  const int inputs = x_shape[1] / settings[6];
  const int outputs = y_shape[1] / settings[6];
  const int first = pixel.channel / outputs * inputs;
  const auto source = [&](int axis, int index, int tap) {
    const int stride = settings[axis];
    const int reach = tap * settings[4 + axis] - settings[2 + axis];
    if (Transposed && (index - reach) % stride != 0) return -1;
    const int found = Transposed ? (index - reach) / stride : index * stride + reach;
    return found < x_shape[2 + axis] ? found : -1;
  };

  float sum = (bias ? float(bias[pixel.channel]) : 0) + (residual ? float(residual[at]) : 0);
  for (int i = 0; i < weight_shape[2]; ++i) {
    for (int j = 0; j < weight_shape[3]; ++j) {
      const Pixel from{pixel.image, first, source(0, pixel.row, i), source(1, pixel.column, j)};
      if (from.row < 0 || from.column < 0) continue;
      const Pixel tap =
          Transposed ? Pixel{first, pixel.channel % outputs, i, j} : Pixel{pixel.channel, 0, i, j};
      const T* values = x + from.offset(x_strides);
      const T* weights = weight + tap.offset(weight_strides);
      for (int c = 0; c < inputs; ++c)
        sum += float(values[c * x_strides[1]]) *
               float(weights[c * weight_strides[Transposed ? 0 : 1]]);
    }
  }
  y[at] = T(activated<Activation>(sum));
}

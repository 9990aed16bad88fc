// A thread takes one pixel, whose channels are a plane apart.
template <class T>
__global__ void normalize_planes(const T* x, T* y, float* length, long pixels, int channels,
                                 long plane) {
  const long pixel = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  const long first = pixel / plane * channels * plane + pixel % plane;
  float squares = 0;
  for (int c = 0; c < channels; ++c) {
    squares += float(x[first + c * plane]) * float(x[first + c * plane]);
  }
  length[pixel] = sqrtf(squares);
  const float scale = 1 / fmaxf(sqrtf(squares), 1e-12f);
  for (int c = 0; c < channels; ++c) y[first + c * plane] = T(float(x[first + c * plane]) * scale);
}

struct alignas(16) Eight {
  __half lanes[8];
};

// A thread takes one pixel, whose channels are adjacent and padded with zeros to a multiple of 8.
__global__ void normalize_hwc8(const Eight* x, Eight* y, float* length, long pixels, int channels,
                               long) {
  const long pixel = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  const int vectors = (channels + 7) / 8;
  float squares = 0;
  for (long i = pixel * vectors; i < (pixel + 1) * vectors; ++i) {
    const Eight values = x[i];
    for (const __half value : values.lanes) squares += float(value) * float(value);
  }
  length[pixel] = sqrtf(squares);
  const float scale = 1 / fmaxf(sqrtf(squares), 1e-12f);
  for (long i = pixel * vectors; i < (pixel + 1) * vectors; ++i) {
    Eight values = x[i];
    for (__half& value : values.lanes) value = __half(float(value) * scale);
    y[i] = values;
  }
}

// Both kernels see x and y as [batch, channels, places], gapless, with the channels or the places
// innermost.

// A block normalises one group of channels in one image, and reads it three times.
template <class T, bool ChannelsLast>
__global__ __launch_bounds__(1024) void group_norm(const T* x, const T* weight, const T* bias, T* y,
                                                   int channels, i64 places, int groups,
                                                   float epsilon) {
  const u32 members = channels / groups;
  const u32 first = blockIdx.x % groups * members;
  const i64 start =
      blockIdx.x / groups * places * channels + (ChannelsLast ? first : first * places);
  const u32 count = members * places;
  const auto offset = [&](u32 i) {
    return start + (ChannelsLast ? i64(i / members) * channels + i % members : i);
  };
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (i64 i = threadIdx.x; i < count; i += 1024) sum += term(float(x[offset(i)]));
    return row_sum<1024>(sum) / count;
  };
  const float mean = mean_of([](float value) { return value; });
  const float scale =
      rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + epsilon);
  for (i64 i = threadIdx.x; i < count; i += 1024) {
    const u32 channel = first + (ChannelsLast ? u32(i) % members : u32(i) / u32(places));
    y[offset(i)] = T((x[offset(i)] - mean) * scale * weight[channel] + bias[channel]);
  }
}

// A thread takes one element.
template <class T, bool ChannelsLast, class Index>
__global__ void batch_norm(const T* x, const T* weight, const T* bias, const float* mean,
                           const float* variance, T* y, i64 count, Index channels, Index places,
                           float epsilon) {
  const Index at = thread_index<Index>();
  if (at >= count) return;
  const Index channel = (ChannelsLast ? at : at / places) % channels;
  y[at] = T((x[at] - mean[channel]) * rsqrtf(variance[channel] + epsilon) * weight[channel] +
            bias[channel]);
}

// A depthwise convolution of channels-first images. A thread takes `Config::rows` results, one
// below the other, which share their filter and most of their windows. Neighbouring threads take
// neighbouring columns.

using Element = Config::Element;

struct Sizes {
  i64 threads, channels, height, width, rows, columns, padding[2];
};

__global__ __launch_bounds__(256) void depthwise_planes(const Element* x, const Element* weight,
                                                        const Element* bias,
                                                        const Element* residual,
                                                        const __grid_constant__ Sizes sizes,
                                                        const __grid_constant__ Epilogue epilogue) {
  constexpr int reach = (Config::rows - 1) * Config::stride_down +
                        (Config::taps_down - 1) * Config::dilation_down + 1;
  const u32 thread = blockIdx.x * 256 + threadIdx.x;
  const u32 strips = (u32(sizes.rows) + Config::rows - 1) / Config::rows;
  const u32 strip = thread / u32(sizes.columns), plane = strip / strips;
  const int column = thread % u32(sizes.columns), row = strip % strips * Config::rows;
  const int channel = plane % u32(sizes.channels);
  const int height = sizes.height, width = sizes.width;
  const int top = row * Config::stride_down - int(sizes.padding[0]);
  const int left = column * Config::stride_across - int(sizes.padding[1]);
  release_next_kernel();
  wait_for_previous_kernel();
  if (thread >= sizes.threads) return;

  const Element* corner = x + (i64(plane) * height + top) * width + left;
  const Element* filter = weight + channel * Config::taps_down * Config::taps_across;
  float sums[Config::rows];
  for (float& sum : sums) sum = bias != nullptr ? float(bias[channel]) : 0;
#pragma unroll 4
  for (int across = 0; across < Config::taps_across; ++across) {
    const int step = across * Config::dilation_across;
    const u32 lines = u32(left + step) < u32(width) ? height : 0;
    float pixels[reach];
#pragma unroll
    for (int i = 0; i < reach; ++i)
      pixels[i] = u32(top + i) < lines ? corner[i * width + step] : Element();
#pragma unroll
    for (int i = 0; i < Config::rows * Config::taps_down; ++i) {
      const int own = i % Config::rows, down = i / Config::rows;
      sums[own] += pixels[own * Config::stride_down + down * Config::dilation_down] *
                   float(filter[down * Config::taps_across + across]);
    }
  }

  const i64 first = i64(plane) * sizes.rows + row;
  float stored[Config::rows] = {};
#pragma unroll
  for (int i = 0; i < Config::rows; ++i) {
    if (row + i >= int(sizes.rows)) break;
    if (Config::adds) sums[i] += float(residual[(first + i) * sizes.columns + column]);
    epilogue.store<1>(first + i, column, sums + i, sums + i, epilogue.fetch<1>(first + i, column),
                      stored + i);
  }
  epilogue.check(stored);
}

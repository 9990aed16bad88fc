template <class T>
struct Accumulator {
  using Type = float;
};
template <>
struct Accumulator<i32> {
  using Type = i64;
};
template <>
struct Accumulator<i64> {
  using Type = i64;
};

// `Kind` is 0 for the sum, then the mean, the largest, the smallest and the place of the largest.
template <class Number, int Kind>
struct Partial {
  Number value;
  i64 index;  // -1 while it has seen nothing.

  void add(const Partial& other) {
    if (Kind < 2) {
      value += other.value;
      return;
    }
    const bool is_nan = value != value, other_is_nan = other.value != other.value;
    const bool is_tie = other.value == value || (is_nan && other_is_nan);
    const bool beats =
        is_tie ? other.index < index
               : other_is_nan || (Kind == 3 ? other.value < value : other.value > value);
    if (other.index >= 0 && (index < 0 || beats)) *this = other;
  }
};

// `Lanes` of a block's 256 threads share each result. They are neighbours if `Inner`; otherwise
// neighbours take neighbouring results.
template <class T, class Result, class Index, int Kind, int KeptRank, int ReducedRank, int Lanes,
          bool Inner>
__global__ __launch_bounds__(256) void reduce(const T* x, Result* y, i64 results, i64 count,
                                              Extents kept, Extents kept_strides, Extents reduced,
                                              Extents reduced_strides) {
  using Number = typename Accumulator<T>::Type;
  constexpr int groups = 256 / Lanes;
  __shared__ Partial<Number, Kind> partials[256];
  const int lane = Inner ? threadIdx.x % Lanes : threadIdx.x / groups;
  const Index result =
      Index(blockIdx.x) * groups + (Inner ? threadIdx.x / Lanes : threadIdx.x % groups);
  Partial<Number, Kind> own{0, -1};
  wait_for_previous_kernel();
  release_next_kernel();
  if (result < results) {
    x += offset_of<KeptRank>(result, kept, kept_strides);
#pragma unroll 4
    for (Index i = lane; i < count; i += Lanes)
      own.add({Number(x[offset_of<ReducedRank>(i, reduced, reduced_strides)]), i64(i)});
  }
  for (int step = Lanes / 2; step > 0; step /= 2) {
    if (lane >= step && lane < 2 * step) partials[threadIdx.x] = own;
    __syncthreads();
    if (lane < step) own.add(partials[threadIdx.x + step * (Inner ? 1 : groups)]);
  }
  if (lane != 0 || result >= results) return;
  if constexpr (Kind == 4) {
    y[result] = own.index;
  } else {
    y[result] = Result(Kind == 1 ? own.value / Number(count) : own.value);
  }
}

// The blocks share the reading of a result. One that finds an infinity there reads all the inputs,
// and raises the fault unless it finds an infinity or a NaN in them too.

// The elements from `data + first` on. There are `fixed` of them, and `each` more for every one
// that `counted` counts on the device.
struct Span {
  const u16* data;
  i64 first, fixed, each;
  const u32* counted;
  i64 most_counted;
  // An element has one or two halves, of which the last has the exponent.
  i64 halves, exponent;

  i64 size() const {
    return counted == nullptr ? fixed : fixed + each * min(i64(*counted), most_counted);
  }
};

template <int Inputs>
struct Scanned {
  Span result;
  Span inputs[Inputs + 1];
};

bool is_infinite(u32 half) { return (half & 0x7fff) == 0x7c00; }

bool has_infinity(const Span& span) {
  const u16* data = span.data + span.first;
  const i64 size = span.size();
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 threads = i64(gridDim.x) * blockDim.x;
  const i64 vectors = u64(data) % 16 == 0 ? size / 8 : 0;
  bool found = false;
#pragma unroll 4
  for (i64 i = thread; i < vectors; i += threads) {
    const Vector<u32, 4> pairs = load<4>(reinterpret_cast<const u32*>(data) + 4 * i);
#pragma unroll
    for (int k = 0; k < 4; ++k) found |= is_infinite(pairs[k]) | is_infinite(pairs[k] >> 16);
  }
#pragma unroll 1
  for (i64 i = 8 * vectors + thread; i < size; i += threads) found |= is_infinite(data[i]);
  return found;
}

bool is_all_finite(const Span& span) {
  const i64 size = span.size();
  bool found = false;
  for (i64 i = threadIdx.x; i < size; i += blockDim.x)
    found |= (span.data[(span.first + i + 1) * span.halves - 1] & span.exponent) == span.exponent;
  return !__syncthreads_or(found);
}

template <int Inputs>
__global__ void scan_for_overflow(Scanned<Inputs> scanned, Fault* fault, i64 number) {
  wait_for_previous_kernel();
  release_next_kernel();
  if (!__syncthreads_or(has_infinity(scanned.result))) return;
#pragma unroll
  for (int i = 0; i < Inputs; ++i) {
    if (!is_all_finite(scanned.inputs[i])) return;
  }
  if (threadIdx.x == 0) fault->raise(0, number);
}

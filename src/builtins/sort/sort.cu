// A block sorts one tile of a line in shared memory. Rounds of merges then double the sorted runs,
// from one half of the workspace to the other. Only the first `kept` entries of a run are kept,
// and they lie at the run's start.

struct alignas(16) Entry {
  u64 key;
  i64 index;

  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

// An integer that sorts as the element does.
template <class T>
u64 key_of(T element) {
  constexpr u64 top = u64(1) << 63;
  if constexpr (type_code<T> == type_code<u64>) {
    return element;
  } else if constexpr (type_code<T> < type_code<f16>) {
    return u64(i64(element)) ^ top;
  } else {
    double wide;
    if constexpr (type_code<T> == type_code<f64>)
      wide = element;
    else
      wide = float(element);
    // Adding 0 turns -0 into +0, so that the two sort as equal.
    const u64 bits = __double_as_longlong(wide + 0.0);
    return wide != wide ? ~u64(0) : bits & top ? ~bits : bits | top;
  }
}

// A bitonic network, in which a thread orders one pair at each step.
template <class T, int Tile>
__global__ __launch_bounds__(Tile / 2) void sort_tiles(const T* x, Entry* runs, i64 length,
                                                       i64 kept, bool descends) {
  __shared__ Entry entries[Tile];
  const i64 tiles = (length + Tile - 1) / Tile;
  const i64 line = blockIdx.x / tiles * length, first = blockIdx.x % tiles * Tile;
  for (int i = threadIdx.x; i < Tile; i += Tile / 2)
    entries[i] = {first + i < length ? key_of(x[line + first + i]) ^ -u64(descends) : ~u64(0),
                  first + i};
  for (int size = 2; size <= Tile; size *= 2) {
    for (int step = size / 2; step > 0; step /= 2) {
      __syncthreads();
      const int low = 2 * threadIdx.x - (threadIdx.x & (step - 1));
      const Entry a = entries[low], b = entries[low + step];
      if ((b < a) == ((low & size) == 0)) {
        entries[low] = b;
        entries[low + step] = a;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < Tile && i < kept && first + i < length; i += Tile / 2)
    runs[line + first + i] = entries[i];
}

// A thread finds where one entry falls in the other run of its pair.
__global__ void merge_runs(const Entry* from, Entry* to, i64 lines, i64 length, i64 kept, i64 run) {
  const i64 held = min(kept, run), runs = (length + run - 1) / run;
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 place = thread % held, own = thread / held % runs, line = thread / held / runs;
  if (line >= lines || own * run + place >= length) return;
  from += line * length;
  const Entry entry = from[own * run + place];
  const i64 other = (own ^ 1) * run;
  i64 before = 0;
  for (i64 end = min(held, length - other); before < end;) {
    const i64 middle = (before + end) / 2;
    if (from[other + middle] < entry)
      before = middle + 1;
    else
      end = middle;
  }
  if (place + before < kept) to[line * length + own / 2 * 2 * run + place + before] = entry;
}

template <class T>
__global__ void store_sorted(const T* x, const Entry* first, const Entry* second, int side,
                             T* values, i64* indices, i64 lines, i64 length, i64 kept) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= lines * kept) return;
  const i64 line = at / kept * length;
  indices[at] = (side == 0 ? first : second)[line + at % kept].index;
  values[at] = x[line + indices[at]];
}

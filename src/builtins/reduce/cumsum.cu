// Running sums in one pass over memory.
//
// A line is one sequence of sums. A block takes a chunk of some lines: `Along` threads share each
// line, and `Across` neighbouring threads take neighbouring lines. A thread reads `Steps` vectors
// of `N` elements, which lie along its line if `IsAlong`, and otherwise across `N` lines.
//
// A block posts its chunk's total, and adds up those that were posted before it. The last chunk of
// each 32 also posts the total of those 32, so a block reads few posts. It reads the same ones in
// every run, so the rounding never changes.

struct Sizes {
  i64 lines, columns;  // In all, and side by side in memory. A vector's lines count as one.
  i64 places;          // Vectors in a line.
  i64 tiles, chunks;   // Blocks across the lines, and along them.
};

// A number that one block leaves for others, in memory that starts as zeros. Each 32 bits of it
// travel with a flag in one word, so no fence is needed.
template <class Sum>
struct Post {
  volatile u64 words[sizeof(Sum) / 4];

  void write(Sum value) {
    u32 parts[sizeof(Sum) / 4];
    memcpy(parts, &value, sizeof value);
    for (int i = 0; i < sizeof(Sum) / 4; ++i) words[i] = u64{1} << 32 | parts[i];
  }

  Sum await() const {
    u32 parts[sizeof(Sum) / 4];
    for (int i = 0; i < sizeof(Sum) / 4; ++i) {
      u64 word = words[i];
      while (word == 0) word = words[i];
      parts[i] = u32(word);
    }
    Sum value;
    memcpy(&value, parts, sizeof value);
    return value;
  }
};

template <class Sum, int Across, int Along>
struct LineThreads {
  static constexpr int in_warp = Along * Across < 32 ? Along : 32 / Across;
  static constexpr int warps = Along / in_warp;

  static int along() { return threadIdx.x / Across % Along; }

  // The sum over the line's earlier threads in this warp. `total` gets that over all in the warp.
  static Sum before_in_warp(Sum value, Sum& total) {
    constexpr int width = in_warp * Across;
    for (int distance = 1; distance < in_warp; distance *= 2) {
      const Sum other = __shfl_up_sync(~0u, value, distance * Across, width);
      if (along() % in_warp >= distance) value += other;
    }
    total = __shfl_sync(~0u, value, width - Across + threadIdx.x % Across, width);
    const Sum before = __shfl_up_sync(~0u, value, Across % 32, width);
    return along() % in_warp == 0 ? 0 : before;
  }

  // Takes each warp's totals. Adds those of the earlier warps to `before`, and leaves the sum of
  // all.
  template <int Count>
  static void across_warps(Sum (&totals)[Count], Sum (&before)[Count]) {
    if constexpr (warps > 1) {
      __shared__ Sum posted[Count][256 / 32][Across];
      const int warp = threadIdx.x / 32;
      __syncthreads();
      for (int i = 0; i < Count; ++i) posted[i][warp][threadIdx.x % Across] = totals[i];
      __syncthreads();
      for (int i = 0; i < Count; ++i) {
        totals[i] = 0;
        for (int other = 0; other < warps; ++other) {
          if (other == warp % warps) before[i] += totals[i];
          totals[i] += posted[i][warp / warps * warps + other][threadIdx.x % Across];
        }
      }
    }
  }

  // The sum of `count` posts, `stride` apart, for each of this thread's lines.
  template <int Count>
  static void sum_posts(Sum (&sums)[Count], const Post<Sum>* posts, i64 count, int stride) {
    Sum unused[Count] = {};
    for (int i = 0; i < Count; ++i) sums[i] = 0;
    for (i64 k = along(); k < count; k += Along) {
      for (int i = 0; i < Count; ++i) sums[i] += posts[k * stride + i].await();
    }
    for (int i = 0; i < Count; ++i) before_in_warp(sums[i], sums[i]);
    across_warps(sums, unused);
  }
};

template <class T, class Result, class Sum, bool IsAlong, int N, int Steps, int Across, int Along>
__global__ __launch_bounds__(256) void cumsum(const T* x, Result* y, u32* posts, Sizes sizes) {
  using Threads = LineThreads<Sum, Across, Along>;
  constexpr int own_lines = IsAlong ? 1 : N;
  constexpr int tile_lines = 256 / Along;

  // Blocks number themselves as they start, so none waits for one that has not started.
  __shared__ u32 ticket;
  if (threadIdx.x == 0) ticket = sizes.chunks > 1 ? atomicAdd(posts, 1) : blockIdx.x;
  __syncthreads();
  const u32 tile = ticket % u32(sizes.tiles);
  const u32 chunk = ticket / u32(sizes.tiles);
  const int in_tile = threadIdx.x / (Across * Along) * Across + threadIdx.x % Across;
  const i64 line = i64(tile) * tile_lines + in_tile;
  const i64 start =
      IsAlong ? line * sizes.places
              : line / sizes.columns * sizes.places * sizes.columns + line % sizes.columns;
  const auto place = [&](int step) {
    const int warp = Threads::along() / Threads::in_warp;
    return i64(chunk) * Along * Steps + (warp * Steps + step) * Threads::in_warp +
           Threads::along() % Threads::in_warp;
  };
  const auto exists = [&](int step) { return line < sizes.lines && place(step) < sizes.places; };
  const auto offset = [&](int step) { return (start + place(step) * sizes.columns) * N; };

  Vector<T, N> given[Steps] = {};
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    if (exists(step)) given[step] = load<N>(x + offset(step));
  }

  Sum sums[Steps][N];
  Sum totals[own_lines] = {};
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    for (int i = 0; i < N; ++i)
      sums[step][i] = Sum(given[step][i]) + (IsAlong && i > 0 ? sums[step][i - 1] : 0);
    for (int own = 0; own < own_lines; ++own) {
      Sum total;
      const Sum before =
          totals[own] + Threads::before_in_warp(sums[step][IsAlong ? N - 1 : own], total);
      for (int i = own; i < (IsAlong ? N : own + 1); ++i) sums[step][i] += before;
      totals[own] += total;
    }
  }
  Sum before[own_lines] = {};
  Threads::across_warps(totals, before);

  if (sizes.chunks > 1) {
    constexpr int stride = tile_lines * own_lines;
    const i64 per_tile = sizes.chunks + (sizes.chunks + 31) / 32;
    Post<Sum>* of_chunks =
        reinterpret_cast<Post<Sum>*>(posts + 4) + tile * per_tile * stride + in_tile * own_lines;
    Post<Sum>* of_groups = of_chunks + sizes.chunks * stride;
    for (int i = 0; i < own_lines && Threads::along() == 0; ++i)
      of_chunks[i64(chunk) * stride + i].write(totals[i]);
    Sum in_group[own_lines], of_earlier[own_lines];
    Threads::sum_posts(in_group, of_chunks + i64(chunk - chunk % 32) * stride, chunk % 32, stride);
    for (int i = 0; i < own_lines && Threads::along() == 0 && chunk % 32 == 31; ++i)
      of_groups[i64(chunk / 32) * stride + i].write(in_group[i] + totals[i]);
    Threads::sum_posts(of_earlier, of_groups, chunk / 32, stride);
    for (int i = 0; i < own_lines; ++i) before[i] += of_earlier[i] + in_group[i];
  }

#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    Vector<Result, N> result;
    for (int i = 0; i < N; ++i) result[i] = Result(sums[step][i] + before[IsAlong ? 0 : i]);
    if (exists(step)) store(y + offset(step), result);
  }
}

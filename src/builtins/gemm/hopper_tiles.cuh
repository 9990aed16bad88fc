// How hopper_gemm.cu finds its tiles, and brings their chunks into shared memory.

// A block that `persists` takes several tiles. With `alternate`, two groups take whole ones in
// turn, and one stores while the other multiplies. With a `split`, a cluster shares out the depth
// of one tile, and then the pieces of the result. A block that `keeps_weights` loads them only on
// its first lap of the ring. With `residual_steps`, a tile's residual follows its last chunk
// through the ring, in boxes of 64 columns. The two blocks of a cluster that are `twins` take
// tiles one above the other, and each loads half of the weights for both. The tactic writes Config.
struct Tiling : Config {
  static constexpr int readers = alternate ? 1 : groups;
  static constexpr int rows = 64 * strips * readers;
  static constexpr int chunk_bytes = (rows + columns) * 128;
  static constexpr int stage_bytes = chunks * chunk_bytes;
  static constexpr int spans = columns / (4 * run);
  static constexpr int pieces = 2 * strips * spans;  // A piece is a run from each lane.
  static constexpr int piece_bytes = 128 * groups * run * 4;
  // Pieces are dealt to a cluster's blocks in turn, so each gets one row of some of the spans.
  static constexpr int own_rows = split > 1 ? 1 : 2 * strips, own_spans = pieces / split / own_rows;
  static constexpr int own_step = spans / own_spans * 4 * run;  // Columns between those.

  static constexpr int received_bytes = pieces / split * (split - 1) * piece_bytes;

  static constexpr int boxes = (columns + 63) / 64, box_bytes = rows * 128;
  static constexpr int stage_boxes = stage_bytes / box_bytes;

  static int twin() { return blockIdx.x % twins; }
  static int rank() { return blockIdx.x % split; }
};

// A stage has chunks of x and of the weight. After the pipeline comes what other blocks send.
template <class T>
struct Ring : Pipeline<T::stages, T::stage_bytes> {
  u32 x(int chunk) const { return this->stage() + chunk * T::chunk_bytes; }
  u32 weight(int chunk) const { return x(chunk) + T::rows * 128; }
  // A stage has room once all that read its weights have released it.
  static void release(Barrier emptied) {
    if constexpr (T::twins == 1) {
      Pipeline<T::stages, T::stage_bytes>::release(emptied);
    } else if (threadIdx.x % 32 < T::twins) {
      emptied.arrive_in(threadIdx.x % 32);
    }
  }
  Barrier received() const { return this->spare(); }
};

// The sizes, as the tactic passes them. Those from `height` on are a convolution's.
struct Sizes {
  i64 most_rows, columns;
  i64 steps;        // Stages that a block takes for a tile.
  i64 early_steps;  // Those whose weights it may fetch before the previous kernel ends.
  i64 backwards;    // Whether tiles go from the last row to the first.
  i64 height, width, taps_across, channel_bytes, stride[2], padding[2], dilation[2];
};

template <class T>
struct Tiles {
  const Sizes& sizes;
  const void* counted_rows;
  u32 across = (u32(sizes.columns) + T::columns - 1) / T::columns;
  u32 first = T::persists ? blockIdx.x : blockIdx.y * across + blockIdx.x / T::split;
  int rows = 0;

  int row(u32 tile) const {
    if (!T::persists) return blockIdx.y * T::rows;
    const int last = u32(sizes.most_rows - 1) / (T::twins * T::rows),
              down = tile / T::twins / across;
    return ((int(sizes.backwards) != 0 ? last - down : down) * T::twins + T::twin()) * T::rows;
  }
  int span(u32 tile) const {
    return (T::persists ? tile / T::twins % across : blockIdx.x / T::split) * T::spans;
  }
  // In a convolution with groups, where the tile's channels start in a pixel of x.
  int group_byte(u32 tile) const {
    if constexpr (T::group_tiles > 0)
      return span(tile) / (T::spans * T::group_tiles) * int(sizes.channel_bytes);
    return 0;
  }
  u32 await_count() {
    wait_for_previous_kernel();
    release_next_kernel();
    rows = row_count(sizes.most_rows, counted_rows);
    return (rows + T::twins * T::rows - 1) / (T::twins * T::rows) * T::twins * across;
  }
};

// Where a chunk lies: in a row of the weight and, for a convolution, in its filter.
template <bool Windows>
struct Depth {
  int byte, tap_start = 0, down = 0, across = 0;

  Depth(int chunk, const Sizes& sizes) : byte(128 * chunk) {
    if (!Windows || chunk == 0) return;
    const int per_tap = (int(sizes.channel_bytes) + 127) / 128;
    const int tap = chunk / per_tap;
    byte = chunk % per_tap * 128;
    tap_start = tap * int(sizes.channel_bytes);
    down = tap / int(sizes.taps_across);
    across = tap % int(sizes.taps_across);
  }
  void advance(const Sizes& sizes) {
    byte += 128;
    if (!Windows || byte < int(sizes.channel_bytes)) return;
    byte = 0;
    tap_start += int(sizes.channel_bytes);
    if (++across == int(sizes.taps_across)) {
      across = 0;
      ++down;
    }
  }
};

Pixel window_corner(u32 pixel, const Sizes& sizes) {
  const u32 line = pixel / u32(sizes.width);
  const auto corner = [&](int axis, int index) {
    return index * int(sizes.stride[axis]) - int(sizes.padding[axis]);
  };
  return {int(line / u32(sizes.height)), 0, corner(0, line % u32(sizes.height)),
          corner(1, pixel % u32(sizes.width))};
}

// If the weight's rows end inside a span, its map has an axis of runs in place of that of spans, so
// that the rows past the end read as zeros. Each span then takes a copy of its own.
template <class T>
void load_weights(u32 to, const TensorMap& weight, Barrier done, int byte, int span) {
  constexpr int span_bytes = 4 * T::run * 128;
  if constexpr (T::twins > 1) {
    const int own = T::twin() * T::spans / 2;
    share_spans(to + own * span_bytes, weight, done, byte, span + own);
  } else if constexpr (T::has_cut_span) {
#pragma unroll
    for (int i = 0; i < T::spans; ++i)
      load_rows(to + i * span_bytes, weight, done, byte, 0, 4 * (span + i), 0);
  } else {
    load_spans(to, weight, done, byte, span);
  }
}

template <class T>
void load_residual(Ring<T>& ring, const TensorMap& residual, int byte, int row) {
#pragma unroll
  for (int first = 0; first < T::boxes; first += T::stage_boxes, ring.advance()) {
    const int count = min(T::stage_boxes, T::boxes - first);
    ring.await_room();
    ring.filled().arrive_and_expect(count * T::box_bytes);
#pragma unroll
    for (int i = 0; i < count; ++i)
      load_rows(ring.stage() + i * T::box_bytes, residual, ring.filled(), byte + 128 * (first + i),
                row);
  }
}

// A launch spends no time on a map that it does not need.
template <bool IsNeeded>
struct OptionalMap {
  i64 unused;
};
template <>
struct OptionalMap<true> : TensorMap {};
using ResidualMap = OptionalMap<(Config::residual_steps > 0)>;

template <class T, bool Windows, class Residual>
void produce(const TensorMap& x, const TensorMap& weight, const Residual& residual,
             Tiles<T> tiles) {
  const Sizes& sizes = tiles.sizes;
  const Depth<Windows> start(T::rank() * int(sizes.steps) * T::chunks, sizes);
  Ring<T> ring;
  Depth<Windows> depth = start;
  u32 tile = tiles.first;
#pragma unroll 1
  for (int step = 0; step < int(sizes.early_steps); ++step, ring.advance()) {
    if (step < T::stages) ring.expect();
#pragma unroll
    for (int chunk = 0; chunk < T::chunks; ++chunk, depth.advance(sizes)) {
      const int byte = depth.tap_start + depth.byte;
      if (step < T::stages) {
        load_weights<T>(ring.weight(chunk), weight, ring.filled(), byte, tiles.span(tile));
      } else if constexpr (!T::has_cut_span) {
        prefetch_spans(weight, byte, tiles.span(tile));
      }
    }
  }

  ring = {};
  int ahead = min(int(sizes.early_steps), T::stages), unused = T::stages;
  int row = tiles.row(tile), span = tiles.span(tile);
  Pixel corner = Windows ? window_corner(row, sizes) : Pixel{};
  for (const u32 count = tiles.await_count(); tile < count;) {
    depth = start;
    const int group_byte = tiles.group_byte(tile);
#pragma unroll 1
    for (int step = 0; step < int(sizes.steps); ++step, --ahead, --unused, ring.advance()) {
      const bool keeps_weights = T::keeps_weights && unused <= 0;
      if (keeps_weights) {
        ring.await_room();
        ring.filled().arrive_and_expect(T::chunks * T::rows * 128);
      } else if (ahead <= 0) {
        ring.acquire();
      }
#pragma unroll
      for (int chunk = 0; chunk < T::chunks; ++chunk, depth.advance(sizes)) {
        corner.channel = group_byte + depth.byte;
        if (Windows) {
          load_windows(ring.x(chunk), x, ring.filled(), corner, depth.down * int(sizes.dilation[0]),
                       depth.across * int(sizes.dilation[1]));
        } else {
          load_rows(ring.x(chunk), x, ring.filled(), depth.byte, row);
        }
        if (ahead <= 0 && !keeps_weights)
          load_weights<T>(ring.weight(chunk), weight, ring.filled(), depth.tap_start + depth.byte,
                          span);
      }
      if constexpr (T::residual_steps > 0) {
        // The ring alone would ask too late for what has left L2.
        const int box = step - int(sizes.steps) / 4;
        if (u32(box) < T::boxes) prefetch_rows(residual, span * 8 * T::run + 128 * box, row);
      }
    }
    if constexpr (T::residual_steps > 0) load_residual(ring, residual, span * 8 * T::run, row);
    if (!T::persists) break;
    tile += gridDim.x;
    row = tiles.row(tile);
    span = tiles.span(tile);
    if (Windows) corner = window_corner(row, sizes);
  }
  // The block must stay for as long as its twin arrives at its barriers.
  for (int i = 0; i < T::stages && T::twins > 1; ++i, ring.advance()) ring.await_room();
}

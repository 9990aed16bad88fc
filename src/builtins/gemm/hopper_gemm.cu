// y = epilogue(x @ weight.T * scale + bias + residual), on sm_90's tensor cores. For a
// convolution, a row of x is a window of the image.
//
// A block takes tiles of y in turn. One thread streams chunks, of 128 bytes from each of a tile's
// rows of x and of the weight, through a ring in shared memory. It starts on the weights while the
// previous kernel still runs. Groups of four warps multiply the chunks, each for `strips` times 64
// rows.
//
// The weight's map takes its rows in the order that leaves each lane with `run` neighbouring
// columns of every span of 4 * run, so results go from registers straight to memory.

// With `alternate`, two groups take whole tiles in turn, and one stores while the other multiplies.
// Otherwise a block has only one tile. With a `split`, a cluster shares out the depth of that, and
// then the pieces of the result. The tactic writes Config.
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

  static int rank() { return blockIdx.x % split; }
};

// A stage has chunks of x and of the weight. After the pipeline comes what other blocks send.
template <class T>
struct Ring : Pipeline<T::stages, T::stage_bytes> {
  u32 x(int chunk) const { return this->stage() + chunk * T::chunk_bytes; }
  u32 weight(int chunk) const { return x(chunk) + T::rows * 128; }
  Barrier received() const { return this->spare(); }
};

// The sizes, as the tactic passes them. Those from `height` on are a convolution's.
struct Sizes {
  i64 most_rows, columns;
  i64 steps;        // Stages that a block takes for a tile.
  i64 early_steps;  // Those whose weights it may fetch before the previous kernel ends.
  i64 height, width, taps_across, channel_bytes, stride[2], padding[2], dilation[2];
};

template <class T>
struct Tiles {
  const Sizes& sizes;
  const void* counted_rows;
  u32 across = (u32(sizes.columns) + T::columns - 1) / T::columns;
  u32 first = T::alternate ? blockIdx.x : blockIdx.y * across + blockIdx.x / T::split;
  int rows = 0;

  int row(u32 tile) const { return (T::alternate ? tile / across : blockIdx.y) * T::rows; }
  int span(u32 tile) const {
    return (T::alternate ? tile % across : blockIdx.x / T::split) * T::spans;
  }
  u32 await_count() {
    wait_for_previous_kernel();
    release_next_kernel();
    rows = row_count(sizes.most_rows, counted_rows);
    return (rows + T::rows - 1) / T::rows * across;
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

template <class T, bool Windows>
void produce(const TensorMap& x, const TensorMap& weight, Tiles<T> tiles) {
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
        load_spans(ring.weight(chunk), weight, ring.filled(), byte, tiles.span(tile));
      } else {
        prefetch_spans(weight, byte, tiles.span(tile));
      }
    }
  }

  ring = {};
  int ahead = min(int(sizes.early_steps), T::stages);
  int row = tiles.row(tile), span = tiles.span(tile);
  Pixel corner = Windows ? window_corner(row, sizes) : Pixel{};
  for (const u32 count = tiles.await_count(); tile < count;) {
    depth = start;
#pragma unroll 1
    for (int step = 0; step < int(sizes.steps); ++step, --ahead, ring.advance()) {
      if (ahead <= 0) ring.acquire();
#pragma unroll
      for (int chunk = 0; chunk < T::chunks; ++chunk, depth.advance(sizes)) {
        corner.channel = depth.byte;
        if (Windows) {
          load_windows(ring.x(chunk), x, ring.filled(), corner, depth.down * int(sizes.dilation[0]),
                       depth.across * int(sizes.dilation[1]));
        } else {
          load_rows(ring.x(chunk), x, ring.filled(), depth.byte, row);
        }
        if (ahead <= 0)
          load_spans(ring.weight(chunk), weight, ring.filled(), depth.tap_start + depth.byte, span);
      }
    }
    if (!T::alternate) break;
    tile += gridDim.x;
    row = tiles.row(tile);
    span = tiles.span(tile);
    if (Windows) corner = window_corner(row, sizes);
  }
}

// A thread's part of a tile.
template <class T, class Number>
struct Sums {
  Number strips[T::strips][T::columns / 2];

  Number& at(int piece, int i) {
    return strips[piece % (2 * T::strips) / 2]
                 [piece / (2 * T::strips) * 2 * T::run + i / 2 * 4 + piece % 2 * 2 + i % 2];
  }

  template <class Pieces>
  static auto& in_share(Pieces& share, int piece, int i) {
    return share.runs[piece / T::split / T::own_rows][piece / T::split % T::own_rows][i];
  }

  void start_from(const Share<T, Number>& share) {
#pragma unroll
    for (int k = 0; k < T::pieces * T::run; ++k)
      at(k / T::run, k % T::run) = in_share(share, k / T::run, k % T::run);
  }

  // It calls `meanwhile` as the last MMAs run.
  template <class Meanwhile>
  void accumulate(Ring<T>& ring, int steps, int first_row, Meanwhile meanwhile) {
    Barrier previous{};
    // Were it able to run no times, ptxas would make the MMAs wait for each other.
#pragma unroll 1
    for (int step = 0; step == 0 || step < steps; ++step, ring.advance()) {
      ring.await();
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < T::chunks * 4 * T::strips; ++i) {
        const int strip = i % T::strips;
        const int offset = i / T::strips / 4 * T::chunk_bytes + i / T::strips % 4 * 32;
        multiply_add(strips[strip],
                     operand_at(ring.x(0) + first_row * 128) + (offset + strip * 64 * 128) / 16,
                     operand_at(ring.weight(0)) + offset / 16);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring.release(previous);
      previous = ring.emptied();
    }
    // It always holds. Without a branch, ptxas would move the wait to before this work.
    if (steps > 0) meanwhile();
    wgmma_wait<0>();
    pin(strips);
    if (T::alternate) ring.release(previous);
  }

  // Puts the pieces that the block owns in `share`, or adds them to it, summed over its cluster.
  template <bool Adds>
  void collect(Share<T, Number>& share, const Ring<T>& ring) {
    const auto place = [](int piece, int distance, int i) {
      const int slot = (distance - 1) * (T::pieces / T::split) + piece / T::split;
      return Ring<T>::end + slot * T::piece_bytes + i * T::piece_bytes / T::run + 16 * threadIdx.x;
    };
#pragma unroll
    for (int k = 0; k < T::pieces * T::run && T::split > 1; k += 4) {
      const int piece = k / T::run, i = k % T::run, owner = piece % T::split;
      const Number values[4] = {at(piece, i), at(piece, i + 1), at(piece, i + 2), at(piece, i + 3)};
      if (owner != T::rank())
        send(ring.start + place(piece, (T::rank() + T::split - owner) % T::split, i),
             ring.received(), owner, values);
    }
#pragma unroll
    for (int k = 0; k < T::pieces * T::run; ++k) {
      const int piece = k / T::run, i = k % T::run;
      Number& own = in_share(share, piece, i);
      own = piece % T::split != T::rank() ? own : Adds ? own + at(piece, i) : at(piece, i);
    }
    if (T::split > 1) ring.received().wait(0);
#pragma unroll
    for (int piece = 0; piece < T::pieces; piece += T::split) {
#pragma unroll
      for (int k = 0; k < T::run * (T::split - 1); k += 4) {
        const auto values = load<4>(reinterpret_cast<const Number*>(
            shared_memory + place(piece, 1 + k / T::run, k % T::run)));
#pragma unroll
        for (int j = 0; j < 4; ++j) in_share(share, piece, k % T::run + j) += values[j];
      }
    }
  }
};

// The addends of a block's only tile are worked out behind its MMAs. Where groups alternate,
// the other group's MMAs hide them, and they take no registers but those of the sums.
template <class T>
void consume(const Operands& given, const Epilogue& epilogue, Tiles<T> tiles, int group) {
  using Sum = typename T::Sum;
  const int steps = tiles.sizes.steps, columns = tiles.sizes.columns;
  const int group_row = T::alternate ? 0 : group * T::strips * 64;
  Ring<T> ring;
  u32 tile = tiles.first + (T::alternate ? group * gridDim.x : 0);
  int row, column;
  const auto locate = [&] {
    row = tiles.row(tile) + group_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 +
          T::rank() % 2 * 8;
    column = ((tiles.span(tile) + T::rank() / 2) * 4 + threadIdx.x % 4) * T::run;
  };
  locate();
  if (T::alternate && group == 1) ring.skip(steps);
  Finish<T>::prefetch_columns(given, tiles.span(tiles.first) * 4 * T::run, columns);

  for (const u32 count = tiles.await_count(); tile < count; locate()) {
    Finish<T> finish{given, epilogue, tiles.rows, columns, row, column};
    Sums<T, Sum> sums{};
    Share<T, Sum> share{};
    if constexpr (T::scales == 0) finish.fetch();
    if constexpr (T::scales == 0 && T::alternate) sums.start_from(finish.addends());
    if (!T::alternate) finish.fetch_norm_weights();
    pin(sums.strips);
    // A barrier's parity tells only the next phase from this one, so the groups keep their order.
    if (T::alternate && tile != tiles.first) await_turn(group);
    sums.accumulate(ring, steps, group_row, [&] {
      if (T::alternate && tile + gridDim.x < count) pass_turn(group);
      if (T::alternate) finish.fetch_norm_weights();
      if constexpr (T::scales == 0 && !T::alternate) {
        share = finish.addends();
        pin(share.runs);
      }
    });
    sums.template collect<T::scales == 0 && !T::alternate>(share, ring);
    if constexpr (T::scales == 0) {
      finish.store(share);
    } else {
      finish.store(finish.scaled(share));
    }
    if (!T::alternate) break;
    ring.skip(steps);
    tile += 2 * gridDim.x;
  }
}

// With 128 sums or more in a thread, the producer warp is in a whole group, which gives up its
// registers.
constexpr bool is_wide = Config::strips * Config::columns >= 256;

__global__ __launch_bounds__(128 * Config::groups + (is_wide ? 128 : 32), 1) void hopper_gemm(
    const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight,
    const __grid_constant__ Sizes sizes, const void* counted_rows,
    const __grid_constant__ Operands given, const __grid_constant__ Epilogue epilogue) {
  using T = Tiling;
  Ring<T>().initialize(4 * T::readers, T::pieces / T::split * (T::split - 1) * T::piece_bytes);
  if (threadIdx.x == 128 * T::groups) {
    prefetch(x);
    prefetch(weight);
  }
  if (T::split > 1) {
    synchronize_cluster();
  } else {
    __syncthreads();
  }

  const int group = warp_group();
  if (group == T::groups) {
    if constexpr (is_wide) keep_registers<40>();
    if (is_producer_thread(T::groups)) produce<T, T::has_windows>(x, weight, {sizes, counted_rows});
  } else {
    if constexpr (is_wide) take_registers<232>();
    consume<T>(given, epilogue, {sizes, counted_rows}, group);
  }
}

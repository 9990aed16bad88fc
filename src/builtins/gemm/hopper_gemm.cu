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

  // It calls `begin` before the first MMAs, and `meanwhile` as the last run.
  template <class Begin, class Meanwhile>
  void accumulate(Ring<T>& ring, int steps, int first_row, Begin begin, Meanwhile meanwhile) {
    Barrier previous{};
    // Were it able to run no times, ptxas would make the MMAs wait for each other.
#pragma unroll 1
    for (int step = 0; step == 0 || step < steps; ++step, ring.advance()) {
      // Outside the loop, ptxas would move a wait to before the work on the addends.
      if (step == 0) begin();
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
    if (T::alternate || T::residual_steps > 0) ring.release(previous);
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

template <class T>
void await_residual(Ring<T> ring) {
#pragma unroll
  for (int step = 0; step < T::residual_steps; ++step, ring.advance()) ring.await();
}

// Adds any residual that the ring has, and hands each piece to `take`.
template <class T, class Take>
void complete(Share<T, float>& share, Ring<T>& ring, const Finish<T>& finish, Take take) {
  constexpr int at_once = T::residual_steps > 0 ? 2 * T::stage_boxes : T::own_spans;
#pragma unroll
  for (int first = 0; first < T::own_spans; first += at_once) {
#pragma unroll
    for (int i = 0; i < at_once * T::own_rows && first + i / T::own_rows < T::own_spans; ++i) {
      const int span = first + i / T::own_rows, k = i % T::own_rows;
      const u8* box =
          shared_memory + ring.slot * T::stage_bytes + (span - first) / 2 * T::box_bytes;
      if constexpr (T::residual_steps > 0) finish.add_residual(share.runs[span][k], span, k, box);
      take(span, k, share.runs[span][k]);
    }
    if constexpr (T::residual_steps == 0) return;
    if constexpr (T::alternate) {
      // The loads may be queued behind the other group's stores, where a new copy could pass them.
      publish_operands();
      __syncwarp();
      ring.release(ring.emptied());
    }
    ring.advance();
  }
}

// A thread's first row and column in a tile.
template <class T>
int own_row(const Tiles<T>& tiles, u32 tile, int group_row) {
  return tiles.row(tile) + group_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 +
         T::rank() % 2 * 8;
}
template <class T>
int own_column(const Tiles<T>& tiles, u32 tile) {
  return ((tiles.span(tile) + T::rank() / 2) * 4 + threadIdx.x % 4) * T::run;
}

// The addends of a block's only tile are worked out behind its MMAs. Where groups alternate,
// the other group's MMAs hide them, and they take no registers but those of the sums. A wide tile
// has no others to spare.
template <class T>
void consume(const Operands& given, const Epilogue& epilogue, Tiles<T> tiles, int group) {
  using Sum = typename T::Sum;
  constexpr bool adds_last = T::scales == 0 && !T::alternate && T::columns <= 128;
  const int steps = tiles.sizes.steps, columns = tiles.sizes.columns;
  const int group_row = T::alternate ? 0 : group * T::strips * 64;
  Ring<T> ring;
  u32 tile = tiles.first + (T::alternate ? group * gridDim.x : 0);
  int row, column;
  const auto locate = [&] {
    row = own_row(tiles, tile, group_row);
    column = own_column(tiles, tile);
  };
  locate();
  if (T::alternate && group == 1) ring.skip(steps + T::residual_steps);
  Finish<T>::prefetch_columns(given, tiles.span(tiles.first) * 4 * T::run, columns);

  for (const u32 count = tiles.await_count(); tile < count; locate()) {
    Finish<T> finish{given, epilogue, tiles.rows, columns, row, column};
    Sums<T, Sum> sums{};
    Share<T, Sum> share{};
    if constexpr (T::scales == 0) finish.fetch();
    if constexpr (T::scales == 0 && !adds_last) sums.start_from(finish.addends());
    Measure<T> measure(finish);
    if constexpr (T::measures && !T::alternate) measure.fetch_weights();
    finish.fetch_held();
    if (const u32 next = tile + 2 * gridDim.x; T::alternate && next < count)
      finish.prefetch_tile(tiles.row(next), tiles.span(next) * 4 * T::run);
    pin(sums.strips);
    // A barrier's parity tells only the next phase from this one, so the groups keep their order.
    const auto begin = [&] {
      if (T::alternate && tile != tiles.first) await_turn(group);
    };
    sums.accumulate(ring, steps, group_row, begin, [&] {
      await_residual(ring);
      if (T::alternate && tile + gridDim.x < count) pass_turn(group);
      if constexpr (adds_last) {
        share = finish.addends();
        pin(share.runs);
      }
    });
    sums.template collect<adds_last>(share, ring);
    if constexpr (T::measures) {
      complete(share, ring, finish,
               [&](int span, int k, const auto& run) { measure.take(span, k, run); });
      if (T::alternate) measure.fetch_weights();
      measure.store();
    } else if constexpr (T::scales == 0) {
      complete(share, ring, finish, [](int, int, const auto&) {});
      finish.store(share);
    } else {
      finish.store(finish.scaled(share));
    }
    if (!T::alternate) break;
    ring.skip(steps + T::residual_steps);
    tile += 2 * gridDim.x;
  }
}

template <class T>
void consume_f32(const Operands& given, const Epilogue& epilogue, const PlainOperands& plain,
                 Tiles<T> tiles, int group) {
  Ring<T> ring;
  if (group == 1) pass_turn(group);
  const u32 count = tiles.await_count();
  for (u32 tile = tiles.first; tile < count; tile += T::persists ? gridDim.x : count) {
    Sums<T, float> sums{};
    accumulate_f32<T>(sums.strips[0], ring, tiles.sizes.steps, group);
    Finish<T> finish{given,
                     epilogue,
                     tiles.rows,
                     int(tiles.sizes.columns),
                     own_row(tiles, tile, 64 * group),
                     own_column(tiles, tile)};
    finish.fetch();
    finish.fetch_held();
    Share<T, float> share{};
    sums.template collect<false>(share, ring);
    mend_nans(share, finish, plain, tiles.sizes);
    finish.store(finish.with_addends(share));
  }
}

// With 128 sums or more in a thread, the producer warp is in a whole group, which gives up its
// registers.
constexpr bool is_wide =
    Config::is_f32 ? Config::groups > 1 : Config::strips* Config::columns >= 256;
constexpr int producer_registers = Config::is_f32 || Config::has_windows ? 40 : 24;

template <class T>
void run_consumer(const Operands& given, const Epilogue& epilogue, const PlainOperands& plain,
                  const Tiles<T>& tiles, int group) {
  if constexpr (T::is_f32) {
    consume_f32(given, epilogue, plain, tiles, group);
  } else {
    consume(given, epilogue, tiles, group);
  }
}

__global__ __launch_bounds__(128 * Config::groups + (is_wide || Config::is_f32 ? 128 : 32),
                             1) void hopper_gemm(const __grid_constant__ TensorMap x,
                                                 const __grid_constant__ TensorMap weight,
                                                 const __grid_constant__ ResidualMap residual,
                                                 const __grid_constant__ Sizes sizes,
                                                 const void* counted_rows,
                                                 const __grid_constant__ Operands given,
                                                 const __grid_constant__ Epilogue epilogue,
                                                 const __grid_constant__ PlainOperands plain) {
  using T = Tiling;
  Ring<T>().initialize(4 * T::readers * T::twins, T::received_bytes);
  if (T::is_f32) LowRing<T>().initialize(1, 0, LowRing<T>::splitters);
  if (threadIdx.x == 128 * T::groups) {
    prefetch(x);
    prefetch(weight);
  }
  if (T::split * T::twins > 1) {
    synchronize_cluster();
  } else {
    __syncthreads();
  }

  const int group = warp_group();
  if (group == T::groups) {
    if constexpr (is_wide) keep_registers<producer_registers>();
    if (is_producer_thread(T::groups))
      produce<T, T::has_windows>(x, weight, residual, {sizes, counted_rows});
    if constexpr (T::is_f32) {
      if (threadIdx.x % 128 >= 32) split_weights<T>({sizes, counted_rows});
    }
  } else {
    if constexpr (is_wide) take_registers<252 - producer_registers / 2>();
    run_consumer<T>(given, epilogue, plain, {sizes, counted_rows}, group);
  }
}

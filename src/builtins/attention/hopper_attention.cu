// Attention on sm_90's tensor cores, after FlashAttention-3. A block takes items of work in turn.
// One warp finds the tiles of keys that they see, and streams those through shared memory, each
// with a note of what it is. Groups of four warps take 64 queries each.
//
//   a group's MMAs:   Q K0 |      | Q K1, P0 V0 |      | Q' K0, P1 V1 |
//   its arithmetic:        |  P0  |      |      P1     |              | store, P0'
//
// The groups take turns at starting MMAs, so that those of one run during the arithmetic of the
// others. A block's next item follows with no gap.

constexpr int groups = Config::queries / 64;
// A chunk has 128 bytes of each row.
constexpr int depth_chunks = (Config::size + 63) / 64, column_chunks = (Config::columns + 63) / 64;

template <int Stages, int Rows, int Chunks, int Offset>
struct TileRing : Pipeline<Stages, Rows * Chunks * 128> {
  static constexpr int after = Offset + Stages * Rows * Chunks * 128 + 1024;

  TileRing() { this->start += Offset; }
  u32 chunk(int index) const { return this->stage() + index * Rows * 128; }

  // What the producer says of the current stage.
  template <class Note>
  Note& note() const {
    return reinterpret_cast<Note*>(shared_memory + after - 512)[this->slot];
  }

  void start_copy(const TensorMap& map, int column, int row, int head, int outermost) const {
#pragma unroll
    for (int i = 0; i < Chunks; ++i)
      load_rows(chunk(i), map, this->filled(), 2 * column + 128 * i, row, head, outermost);
  }

  void finish_stage() {
    this->release(this->emptied());
    this->advance();
  }
};

using QueryRing = TileRing<Config::query_stages, Config::queries, depth_chunks, 0>;
using KeyRing = TileRing<Config::stages, Config::keys, depth_chunks, QueryRing::after>;
using ValueRing = TileRing<Config::stages, Config::keys, column_chunks, KeyRing::after>;

// A whole warp runs it. Blocks take their items forwards and backwards in turn, which evens out
// lengths that rise or fall.
void produce(const TensorMap& q, const TensorMap& k, const TensorMap& v, const Problem& problem,
             const Scores& formula) {
  QueryRing queries;
  KeyRing keys;
  ValueRing values;
  const bool leads = is_elected();
  u32 item = blockIdx.x;
  Work work = problem.item(item);
  wait_for_previous_kernel();
  release_next_kernel();
  for (u32 round = 1; item < problem.items(); ++round) {
    work = problem.placed(work);
    if (work.first_query < work.queries) {
      const int outermost = outermost_index(work);
      queries.await_room();
      if (leads) {
        queries.start_copy(q, 0, work.first_query, work.head, outermost);
        queries.note<Work>() = work;
        queries.expect();
      }
      queries.advance();

      const KeyWalk walk{problem, formula, work};
      KeyTile next{walk.first()};
      for (bool is_first = true; (next.flags & KeyTile::is_last) == 0; is_first = false) {
        keys.await_room();
        if (leads) keys.start_copy(k, 0, next.first, work.key_head, outermost);
        KeyTile tile = is_first ? walk.at(next.first) : next;
        next = walk.after(tile);
        if (leads) {
          keys.note<KeyTile>() = tile;
          keys.expect();
        }
        keys.advance();
        values.await_room();
        if (leads) {
          values.expect();
          values.start_copy(v, work.first_column, tile.first, work.key_head, outermost);
        }
        values.advance();
      }
    }
    item = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (item < problem.items()) work = problem.item(item);
  }
  // Work with no queries ends the consumers.
  queries.await_room();
  if (leads) {
    queries.note<Work>().queries = 0;
    queries.filled().arrive();
  }
}

struct Consumer {
  const Problem& problem;
  const Scores& formula;
  int group;
  QueryRing queries;
  KeyRing keys;
  ValueRing values;

  void run() {
    if (groups > 1 && group == groups - 1) pass_turn<groups>(group);
    Queries own(problem, formula);
    Queries::Tile scores;
    Queries::Sums sums;
    u32 weights[Config::keys / 4];
    if (!has_work()) return;
    keys.await();
    start_scores(scores);
    wgmma_wait<0>();
    while (true) {
      own.start(queries.note<Work>());
      bool is_last = finish_scores(own, scores);
      pack_weights<Element>(weights, scores);
#pragma unroll
      for (float& sum : sums) sum = 0;
#pragma unroll 1
      while (!is_last) {
        start_both(scores, sums, weights);
        wgmma_wait<1>();
        is_last = finish_scores(own, scores);
        finish_values(sums);
        own.shrink(sums);
        pack_weights<Element>(weights, scores);
      }
      if (!has_work()) break;
      start_both(scores, sums, weights);
      finish_values(sums);
      own.store_results<true>(sums);
    }
    start_values(sums, weights);
    finish_values(sums);
    own.store_results<true>(sums);
  }

 private:
  bool has_work() const {
    queries.await();
    return queries.note<Work>().queries > 0;
  }

  // The next tile's scores, which may be for other queries, and the last one's values.
  void start_both(Queries::Tile& scores, Queries::Sums& sums, u32 (&weights)[Config::keys / 4]) {
    keys.await();
    if (groups > 1) await_turn(group);
    start_scores(scores);
    start_values(sums, weights);
    if (groups > 1) pass_turn<groups>(group);
  }

  void start_scores(Queries::Tile& scores) const {
    const u64 a = operand_at(queries.chunk(0) + group * 64 * 128), b = operand_at(keys.chunk(0));
    wgmma_fence();
    multiply_keys<false>(scores, a, b);
#pragma unroll
    for (int step = 1; 16 * step < Config::size; ++step) {
      multiply_keys(scores, a + step / 4 * Config::queries * 8 + step % 4 * 2,
                    b + step / 4 * Config::keys * 8 + step % 4 * 2);
    }
    wgmma_commit();
  }

  // Returns whether the tile was the last.
  bool finish_scores(Queries& own, Queries::Tile& scores) {
    pin(scores);
    const KeyTile& tile = keys.note<KeyTile>();
    const bool is_last = (tile.flags & KeyTile::is_last) != 0;
    if (is_last) queries.finish_stage();
    own.score(scores, tile);
    __syncwarp();
    keys.finish_stage();
    own.weigh(scores);
    return is_last;
  }

  void start_values(Queries::Sums& sums, u32 (&weights)[Config::keys / 4]) const {
    values.await();
    const u64 b = transposed_operand_at(values.chunk(0), Config::keys * 128);
    pin(sums);
    pin(weights);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < Config::keys / 16; ++step)
      multiply_values(sums, weights + 4 * step, b + 128 * step);
    wgmma_commit();
  }

  void finish_values(Queries::Sums& sums) {
    wgmma_wait<0>();
    pin(sums);
    values.finish_stage();
  }
};

__global__ __launch_bounds__(
    groups == 1 ? 160 : 128 * groups + 128,
    Config::resident) void hopper_attention(const __grid_constant__ TensorMap q,
                                            const __grid_constant__ TensorMap k,
                                            const __grid_constant__ TensorMap v,
                                            const __grid_constant__ Problem problem,
                                            const __grid_constant__ Scores formula) {
  QueryRing().initialize(4 * groups);
  KeyRing().initialize(4 * groups);
  ValueRing().initialize(4 * groups);
  if (threadIdx.x == 128 * groups) {
    prefetch(q);
    prefetch(k);
    prefetch(v);
  }
  __syncthreads();

  const int group = warp_group();
  if (group == groups) {
    if constexpr (groups > 1) keep_registers<groups == 2 ? 40 : 32>();
    if (is_producer_warp(groups)) produce(q, k, v, problem, formula);
  } else {
    if constexpr (groups > 1) take_registers<groups == 2 ? 232 : groups == 3 ? 160 : 112>();
    wait_for_previous_kernel();
    Consumer{problem, formula, group}.run();
  }
}

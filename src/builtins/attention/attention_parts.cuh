// What the attention kernels share. The tactic puts `Config` and `Scores` before it.
//
// A warp keeps 16 queries' scores and results in registers, as tensor-core fragments. A lane has
// the rows lane / 4 and lane / 4 + 8, and in each 8 columns the two from lane % 4 * 2. So number i
// of a fragment is in the lane's row i / 2 % 2, and in the column i / 4 * 8 + i % 2 after its
// first.

using Element = Config::Element;
using Result = Config::Result;

// Some queries of one head, and the columns of their results from `first_column` on.
struct alignas(16) Work {
  int batch, head, first_query, first_column;
  int queries, keys;  // In the whole sequence.
  int first_token;    // Of a packed sequence.
  int key_head;
};

// With `places`, as number_tokens gives them, each sequence's real tokens lie one after another.
// `queries` is then the most in one, and a tensor's stride for the batch is that for a token.
struct Problem {
  const Config::Mask* mask;
  const int* places;
  Result* y;
  Fault* nan;
  i64 batch, heads, group, queries, keys;
  i64 y_strides[3], y_is_aligned;
  i64 section;  // How many heads' keys and values stay in L2 together.
  i64 backwards;
  alignas(8) float scale;
  alignas(8) float output_factor;

  static constexpr u32 parts = (Config::size + Config::columns - 1) / Config::columns;
  u32 query_tiles() const { return (u32(queries) + Config::queries - 1) / Config::queries; }
  u32 items() const { return u32(batch) * u32(heads) * parts * query_tiles(); }

  // Under a causal mask, later queries have more to do. Sections go through their queries forwards
  // and backwards in turn, so neighbouring items take about as long, and the last are the shortest.
  Work item(u32 number) const {
    const u32 all = u32(batch) * u32(heads) * parts, tiles = query_tiles();
    u32 stream = number / tiles, tile = number % tiles;
    if (Scores::hides) {
      const u32 first = stream - stream % u32(section), rest = number - first * tiles;
      const u32 count = min(u32(section), all - first);
      stream = first + rest % count;
      tile = (all - 1 - first) / u32(section) % 2 == 0 ? tiles - 1 - rest / count : rest / count;
    }
    if (int(backwards) != 0) stream = all - 1 - stream;
    const u32 head = stream / parts % u32(heads);
    return {int(stream / parts / u32(heads)),
            int(head),
            int(tile * Config::queries),
            int(stream % parts * Config::columns),
            int(queries),
            int(keys),
            0,
            int(Config::is_grouped ? head / u32(group) : head)};
  }

  // Call it only after the previous kernel has ended. The work that it returns may have no queries.
  Work placed(Work work) const {
    if (!Config::is_packed) return work;
    const int* own = places + work.batch * (queries + 1);
    work.first_token = own[0];
    work.queries = work.keys = own[queries] - own[0];
    return work;
  }
};

int outermost_index(const Work& work) { return Config::is_packed ? work.first_token : work.batch; }

struct alignas(16) KeyTile {
  static constexpr int words = (Config::keys + 31) / 32;
  enum Flag : u32 { has_gaps = 1, is_cut = 2, is_last = 4 };

  int first;
  u32 flags;        // With `has_gaps`, some keys are padding. With `is_cut`, `Scores` hides some.
  u32 real[words];  // A bit for each key that is there, and not padding.
};

// Goes through the tiles of keys that some query of a Work sees. A whole warp calls its functions.
//
// A formula often favours the keys near a query. So under one the walk begins there and wraps
// round, and the peaks need not rise with each tile.
struct KeyWalk {
  const Problem& problem;
  const Scores& formula;
  const Work& work;

  // There always is one, and finding it waits for no memory.
  int first() const {
    const int step = unhidden_from(0);
    return key_at(step < tiles() ? step : 0);
  }

  KeyTile at(int first) const {
    bool is_real[KeyTile::words], are_all_real = true;
#pragma unroll
    for (int i = 0; i < KeyTile::words; ++i) {
      const int column = 32 * i + own_lane(), key = first + column;
      is_real[i] = column < Config::keys && u32(key) < u32(work.keys) &&
                   (!Config::is_masked || problem.mask[i64(work.batch) * work.keys + key] != 0);
      are_all_real &= is_real[i] || column >= Config::keys;
    }
    KeyTile tile{first, __all_sync(~0u, are_all_real) ? 0 : KeyTile::has_gaps};
    if (Scores::hides && !formula.sees_all(box(first))) tile.flags |= KeyTile::is_cut;
#pragma unroll
    for (int i = 0; i < KeyTile::words; ++i) tile.real[i] = __ballot_sync(~0u, is_real[i]);
    return tile;
  }

  // It marks `tile` as the last if there is no other.
  KeyTile after(KeyTile& tile) const {
    for (int step = step_at(tile.first); (step = unhidden_from(step + 1)) < tiles();) {
      const KeyTile next = at(key_at(step));
      u32 any = !Config::is_masked;
#pragma unroll
      for (const u32 word : next.real) any |= word;
      if (any != 0) return next;
    }
    tile.flags |= KeyTile::is_last;
    return tile;
  }

 private:
  int tiles() const { return (u32(work.keys) + Config::keys - 1) / Config::keys; }
  // A packed sequence's tiles end where it does, so that a copy takes nothing from the next one.
  int origin() const { return Config::is_packed ? work.keys - tiles() * Config::keys : 0; }
  int first_tile() const {
    return Scores::modifies && work.first_query < work.keys ? u32(work.first_query) / Config::keys
                                                            : 0;
  }

  int key_at(int step) const {
    const int tile = first_tile() + step;
    return origin() + (Scores::modifies && tile >= tiles() ? tile - tiles() : tile) * Config::keys;
  }
  int step_at(int key) const {
    const int step = int(u32(key - origin()) / Config::keys) - first_tile();
    return step < 0 ? step + tiles() : step;
  }

  Box box(int first) const {
    return {work.batch,
            work.head,
            work.first_query,
            max(first, 0),
            min(work.first_query + Config::queries, work.queries) - 1,
            min(first + Config::keys, work.keys) - 1};
  }

  // Each lane tries a tile.
  int unhidden_from(int step) const {
    for (; Scores::hides && step < tiles(); step += 32) {
      const int own = step + own_lane();
      const u32 seen = __ballot_sync(~0u, own < tiles() && formula.sees_any(box(key_at(own))));
      if (seen != 0) return step + __ffs(seen) - 1;
    }
    return step;
  }
};

// A warp's queries, for the online softmax. A query's `peak` is its running maximum score. The sums
// are rescaled whenever a tile's scores go well over that.
class Queries {
 public:
  using Tile = float[Config::keys / 2];
  using Sums = float[Config::columns / 2];

  Queries(const Problem& problem, const Scores& formula) : problem_(problem), formula_(formula) {}

  void start(const Work& work) {
    work_ = work;
    row_ = work.first_query + threadIdx.x / 32 * 16 + own_lane() / 4;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      peak_[row] = -infinity();
      total_[row] = offsets_[row] = 0;
    }
    subtracts_first_ = false;
  }

  // Turns the dot products of queries and keys into scores. A hidden key's score is minus infinity.
  void score(Tile& scores, const KeyTile& tile) const {
    const int key = tile.first + own_lane() % 4 * 2;
    const u32 flags = tile.flags;
    if constexpr (Scores::modifies) {
      const int run = tile.first + Config::keys <= work_.keys ? formula_.run() : 1;
      if (run == 8) {
        modify<8>(scores, key);
      } else if (run == 2) {
        modify<2>(scores, key);
      } else {
        modify<1>(scores, key);
      }
    }
    if (Scores::hides && (flags & KeyTile::is_cut) != 0) {
#pragma unroll
      for (int i = 0; i < Config::keys / 2; ++i) {
        if (!formula_.sees(place(i, key + i / 4 * 8 + i % 2))) scores[i] = -infinity();
      }
    }
    if ((flags & KeyTile::has_gaps) != 0) {
#pragma unroll
      for (int i = 0; i < Config::keys / 2; ++i) {
        const u32 own = tile.real[i / 16] >> own_lane() % 4 * 2;
        if ((own & 1u << (i / 4 % 4 * 8 + i % 2)) == 0) scores[i] = -infinity();
      }
    }
  }

  // Turns the scores into softmax weights, which are not yet normalised.
  void weigh(Tile& scores) {
    const float factor = 1.44269504f * (Scores::modifies ? 1 : problem_.scale);
    // Unlike fmaxf, it keeps a NaN, whose tile must not count as negligible.
    using primitive::maximum;
    float highest[4];
#pragma unroll
    for (int i = 0; i < Config::keys / 2; ++i)
      highest[i % 4] = i < 4 ? scores[i] : maximum(highest[i % 4], scores[i]);
    const float own[2] = {maximum(highest[0], highest[1]), maximum(highest[2], highest[3])};
    // A weight may be as large as 2^8, so the peaks seldom have to rise.
    const float slack = __fdividef(8, factor);
    has_risen_ = __any_sync(~0u, own[0] > peak_[0] + slack || own[1] > peak_[1] + slack);
    if (has_risen_) raise_peaks(own, factor);
    if (Scores::modifies && are_negligible(own, factor)) {
      // This gives 0. For a constant, ptxas would take other registers, and spill.
#pragma unroll
      for (float& weight : scores) weight = __saturatef(weight - infinity());
      return;
    }
    if (subtracts_first_) {
#pragma unroll
      for (int i = 0; i < Config::keys / 2; ++i) scores[i] -= base(i / 2 % 2);
    }
    float sums[4];
#pragma unroll
    for (int i = 0; i < Config::keys / 2; ++i) {
      scores[i] = power_of_two(scores[i] * factor - offsets_[i / 2 % 2]);
      sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) total_[row] += sums[2 * row] + sums[2 * row + 1];
  }

  // For the sums of the tiles before the one that was last weighed.
  void shrink(Sums& sums) const {
    if (!has_risen_) return;
#pragma unroll
    for (int i = 0; i < Config::columns / 2; ++i) sums[i] *= shrink_[i / 2 % 2];
  }

  template <bool IsAligned>
  void store_results(const Sums& sums) const {
    const i64* strides = problem_.y_strides;
    Result* head = problem_.y + outermost_index(work_) * strides[0] + work_.head * strides[1];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = lane_sum<4>(total_[row]);
      const float inverse = total == 0 ? 0 : __fdividef(1, total);
      Result* line = head + (row_ + 8 * row) * strides[2];
      const int width = row_ + 8 * row < work_.queries ? Config::size : 0;
#pragma unroll
      for (int span = 0; span < Config::columns; span += 32) {
        float values[8] = {};
#pragma unroll
        for (int i = 0; i < 8 && span + 4 * i < Config::columns; ++i)
          values[i] = sums[span / 2 + i / 2 * 4 + 2 * row + i % 2] * inverse;
        const int first = (Problem::parts > 1 ? work_.first_column : 0) + span;
        store_span<IsAligned>(line, first, min(width, first - span + Config::columns), values);
      }
    }
  }

 private:
  static float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // Whether all of a tile's weights would be stored as 0, and would add nothing to the totals.
  bool are_negligible(const float (&highest)[2], float factor) const {
    constexpr float bits = type_code<Element> == type_code<f16> ? 48 : 127;
    return __all_sync(
        ~0u, (peak_[0] - highest[0]) * factor > bits && (peak_[1] - highest[1]) * factor > bits);
  }

  // A query may have seen no key yet.
  float base(int row) const { return peak_[row] == -infinity() ? 0 : peak_[row]; }

  void raise_peaks(const float (&highest)[2], float factor) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float earlier = peak_[row];
      peak_[row] = fmaxf(earlier, lane_max<4>(highest[row]));
      shrink_[row] = power_of_two((earlier - base(row)) * factor);
      total_[row] *= shrink_[row];
      offsets_[row] = base(row) * factor;
    }
    // Subtracting the peak after the multiplication saves an instruction, but rounds the peak.
    const bool is_large = fmaxf(fabsf(offsets_[0]), fabsf(offsets_[1])) > 256;
    subtracts_first_ = sizeof(Element) == 4 || __any_sync(~0u, is_large);
    if (subtracts_first_) offsets_[0] = offsets_[1] = 0;
  }

  // A query past the end is treated as the last one, so that a formula reads nothing outside its
  // tensors.
  Place place(int i, int key) const {
    return {work_.batch, work_.head, min(row_ + i / 2 % 2 * 8, work_.queries - 1), key};
  }

  // With a `Run` of 1, the tile may go past the last key.
  template <int Run>
  void modify(Tile& scores, int first) const {
    Scores::Span spans[2][KeyTile::words];
#pragma unroll
    for (int i = 0; i < 2 * KeyTile::words && Run > 1; ++i) {
      const int ahead = i / 2 * 32;
      spans[i % 2][i / 2] = formula_.span<Run>(place(i % 2 * 2, first - own_lane() % 4 * 2 + ahead),
                                               min(32, Config::keys - ahead));
    }
#pragma unroll
    for (int i = 0; i < Config::keys / 2; ++i) {
      const int ahead = i / 4 * 8 + i % 2, key = first + ahead;
      const Place at = place(i, Run > 1 ? key : min(key, work_.keys - 1));
      scores[i] = formula_.modified<Run>(at, {first, ahead}, spans[i / 2 % 2][i / 16],
                                         scores[i] * problem_.scale);
    }
  }

  Result finished(float value) const {
    return rounded<Result>(sizeof(Result) == 1 ? value * problem_.output_factor : value,
                           problem_.nan);
  }

  // A lane's share of 32 columns, up to the column `end`.
  template <bool IsAligned>
  void store_span(Result* line, int first, int end, const float (&values)[8]) const {
    const int quarter = own_lane() % 4;
    if constexpr (IsAligned && sizeof(Element) == 2) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = pack_pair<Element>(values[2 * i], values[2 * i + 1]);
      trade_pairs(pairs);
      if (first + 8 * quarter >= end) return;
      Vector<Element, 8> run;
      memcpy(&run, pairs, sizeof run);
      Vector<Result, 8> results;
      if constexpr (sizeof(Result) == 2) memcpy(&results, pairs, sizeof results);
#pragma unroll
      for (int i = 0; i < 8 && sizeof(Result) == 1; ++i) results[i] = finished(run[i]);
      store(line + first + 8 * quarter, results);
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const int column = first + 4 * i + 2 * quarter;
        if (column >= end) return;
        if constexpr (IsAligned) {
          store(line + column, Vector<Result, 2>{finished(values[i]), finished(values[i + 1])});
        } else {
          line[column] = finished(values[i]);
          if (column + 1 < end) line[column + 1] = finished(values[i + 1]);
        }
      }
    }
  }

  const Problem& problem_;
  const Scores& formula_;
  Work work_;
  int row_;  // The lane's first.
  float peak_[2];
  float total_[2];    // Of this lane's columns.
  float offsets_[2];  // What is taken from each exponent.
  float shrink_[2];
  bool has_risen_;
  bool subtracts_first_;
};

// The weights of 16 keys make a MMA's operand of four words.
template <class T>
void pack_weights(u32 (&packed)[Config::keys / 4], const Queries::Tile& weights) {
#pragma unroll
  for (int i = 0; i < Config::keys / 4; ++i)
    packed[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
}

// Attention on the tensor cores of sm_80 and later, for any size and alignment, and for f32. A
// block takes one item of work, and a warp 16 of its queries. The values of a tile are copied to
// shared memory while its keys are multiplied, and the next keys while those values are.
//
// An f32 is split into two tf32, and three products stand for one. The tensor cores round their
// sums towards zero, so the small products are summed apart, and each tile's result is added
// outside.

constexpr bool is_split = sizeof(Element) == 4;
constexpr int per_vector = 16 / sizeof(Element);

extern __shared__ __align__(16) u8 shared_memory[];

// Strides are in elements, for the batch, head and position axes.
struct Source {
  const Element* data;
  i64 strides[3];
  i64 alignment;  // Of each row, in bytes: 16, 4 or less.
};

template <int Bytes>
void copy_or_clear(u8* target, const Element* source, bool copies) {
#define COPY(cache)                                                                     \
  asm volatile("{ .reg .pred clear; setp.eq.s32 clear, %2, 0; cp.async." cache          \
               ".shared.global [%0], [%1], %3, clear; }" ::"r"(shared_address(target)), \
               "l"(source), "r"(int(copies)), "n"(Bytes)                                \
               : "memory")
  if constexpr (Bytes == 16) {
    COPY("cg");
  } else {
    COPY("ca");
  }
#undef COPY
}

// Each row is padded by one vector, which avoids bank conflicts when a column is read.
template <int Rows, int Width, int Offset>
struct SharedTile {
  static constexpr int vectors = (Width * sizeof(Element) + 31) / 32 * 2;
  static constexpr int pitch = 16 * (vectors + 1), after = Offset + Rows * pitch;

  static u8* at(int row, int vector) { return shared_memory + Offset + row * pitch + 16 * vector; }

  // With zeros outside `rows` and the head's size.
  static void start_copy(const Source& from, const Work& work, int head, int first_row, int rows,
                         int first_column) {
    const Element* start = from.data + outermost_index(work) * from.strides[0] +
                           head * from.strides[1] + first_row * from.strides[2] + first_column;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < Rows * vectors; i += 2 * Config::queries) {
      const int row = i / vectors, column = i % vectors * per_vector;
      const int left = u32(first_row + row) < u32(rows) ? Config::size - first_column - column : 0;
      const Element* source = start + row * from.strides[2] + column;
      u8* target = at(row, i % vectors);
      if (Config::size % per_vector == 0 && from.alignment == 16) {
        copy_or_clear<16>(target, source, left > 0);
      } else if (Config::size % (per_vector / 4) == 0 && from.alignment >= 4) {
#pragma unroll
        for (int j = 0; j < per_vector; j += per_vector / 4)
          copy_or_clear<4>(target + j * sizeof(Element), source + j, j < left);
      } else {
        Vector<Element, per_vector> run{};
#pragma unroll
        for (int j = 0; j < per_vector; ++j) {
          if (j < left) run[j] = source[j];
        }
        store(reinterpret_cast<Element*>(target), run);
      }
    }
  }
};

using QueryRows = SharedTile<Config::queries, Config::size, 0>;
using KeyRows = SharedTile<Config::keys, Config::size, QueryRows::after>;
using ValueRows = SharedTile<Config::keys, Config::columns, KeyRows::after>;

void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// 16 rows by 8 columns, over 32 bytes of depth.
void multiply_add(float* sum, const u32* a, u32 b0, u32 b1) {
#define MMA(depth, type)                                           \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_split) {
    MMA("k8", "tf32");
  } else if constexpr (type_code<Element> == type_code<f16>) {
    MMA("k16", "f16");
  } else {
    MMA("k16", "bf16");
  }
#undef MMA
}

void multiply_add(float* large, float* small, const Split<4>& a, const Split<2>& b) {
  multiply_add(small, a.low, b.high[0], b.high[1]);
  multiply_add(small, a.high, b.low[0], b.low[1]);
  multiply_add(large, a.high, b.high[0], b.high[1]);
}

void multiply_keys(Queries::Tile& scores) {
  const int lane = own_lane();
  Queries::Tile small = {};
#pragma unroll 8
  for (int step = 0; step < QueryRows::vectors; step += 2) {
    u32 a[4];
    load_matrices(
        a, shared_address(QueryRows::at(threadIdx.x / 32 * 16 + lane % 16, step + lane / 16)));
    const Split<4> split_a(a);
#pragma unroll
    for (int key = 0; key < Config::keys; key += 16) {
      u32 b[4];
      load_matrices(
          b, shared_address(KeyRows::at(key + lane % 8 + lane / 16 * 8, step + lane / 8 % 2)));
#pragma unroll
      for (int i = key / 2; i < key / 2 + 8; i += 4) {
        const u32* own = b + i / 4 % 2 * 2;
        if constexpr (is_split) {
          multiply_add(scores + i, small + i, split_a, Split<2>(own));
        } else {
          multiply_add(scores + i, a, own[0], own[1]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Config::keys / 2 && is_split; ++i) scores[i] += small[i];
}

template <class T>
void multiply_values(Queries::Sums& sums, const Queries::Tile& weights) {
  u32 packed[Config::keys / 4];
  pack_weights<T>(packed, weights);
#pragma unroll
  for (int i = 0; i < Config::keys / 16 * (Config::columns / 16); ++i) {
    const int step = i / (Config::columns / 16), span = i % (Config::columns / 16);
    u32 b[4];
    load_matrices<true>(
        b, shared_address(ValueRows::at(16 * step + own_lane() % 16, 2 * span + own_lane() / 16)));
    multiply_add(sums + 8 * span, packed + 4 * step, b[0], b[1]);
    multiply_add(sums + 8 * span + 4, packed + 4 * step, b[2], b[3]);
  }
}

// A MMA wants a lane's two keys four apart, and they are neighbours. So the values' rows are read
// in that order too.
template <>
void multiply_values<float>(Queries::Sums& sums, const Queries::Tile& weights) {
  Split<4> a[Config::keys / 8];
#pragma unroll
  for (int step = 0; step < Config::keys / 8; ++step) {
    const float* own = weights + 4 * step;
    const u32 words[4] = {__float_as_uint(own[0]), __float_as_uint(own[2]), __float_as_uint(own[1]),
                          __float_as_uint(own[3])};
    a[step] = Split<4>(words);
  }
  const u32* first =
      reinterpret_cast<const u32*>(ValueRows::at(own_lane() % 4 * 2, 0)) + own_lane() / 4;
#pragma unroll
  for (int column = 0; column < Config::columns; column += 8) {
    float large[4] = {}, small[4] = {};
#pragma unroll
    for (int step = 0; step < Config::keys / 8; ++step) {
      const u32* own = first + 2 * step * ValueRows::pitch + column;
      const u32 b[2] = {own[0], own[ValueRows::pitch / 4]};
      multiply_add(large, small, a[step], Split<2>(b));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[column / 2 + i] += large[i] + small[i];
  }
}

__global__ __launch_bounds__(2 * Config::queries) void tiled_attention(
    const __grid_constant__ Source q, const __grid_constant__ Source k,
    const __grid_constant__ Source v, const __grid_constant__ Problem problem,
    const __grid_constant__ Scores formula) {
  Work work = problem.item(blockIdx.x);
  release_next_kernel();
  wait_for_previous_kernel();
  work = problem.placed(work);
  if (work.first_query >= work.queries) return;

  Queries own(problem, formula);
  own.start(work);
  Queries::Sums sums = {};
  const KeyWalk walk{problem, formula, work};
  const int first = walk.first();
  QueryRows::start_copy(q, work, work.head, work.first_query, work.queries, 0);
  KeyRows::start_copy(k, work, work.key_head, first, work.keys, 0);
  for (KeyTile tile = walk.at(first); work.keys > 0 && (tile.flags & KeyTile::is_last) == 0;) {
    const KeyTile next = walk.after(tile);
    await_copies();
    ValueRows::start_copy(v, work, work.key_head, tile.first, work.keys, work.first_column);
    Queries::Tile scores = {};
    multiply_keys(scores);
    own.score(scores, tile);
    own.weigh(scores);
    own.shrink(sums);
    await_copies();
    if ((tile.flags & KeyTile::is_last) == 0)
      KeyRows::start_copy(k, work, work.key_head, next.first, work.keys, 0);
    multiply_values<Element>(sums, scores);
    tile = next;
  }
  if (Config::size % 8 == 0 && problem.y_is_aligned) {
    own.store_results<true>(sums);
  } else {
    own.store_results<false>(sums);
  }
}

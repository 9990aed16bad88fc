// A block takes 16 * Warps queries of one head, and streams that head's keys and values through
// shared memory, `Keys` at a time. A warp keeps its 16 queries, their scores and their results in
// registers, as tensor-core fragments: a lane has rows lane / 4 and lane / 4 + 8, and in each 8
// columns the two from lane % 4 * 2. The softmax is rescaled as each tile raises the maximum.

template <class T>
void multiply_add(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(type)                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type   \
      ".f32 "                                                  \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"  \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (type_code<T> == type_code<f16>)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
}

template <bool Transposed>
void load_matrices(u32 (&to)[4], u32 row) {
#define LDMATRIX(suffix)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
               : "r"(row)                                                                \
               : "memory")
  if constexpr (Transposed)
    LDMATRIX(".trans");
  else
    LDMATRIX("");
#undef LDMATRIX
}

float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Scores are in powers of two.
constexpr float log2e = 1.44269504f;

// The lowest bf16 stays finite, so a query with that bias on every key still sees them all alike.
template <class T>
float as_exponent(T bias) {
  const float wide = float(bias);
  return wide * (type_code<T> == type_code<bf16> && wide < -1e38f ? 1 : log2e);
}

extern __shared__ __align__(1024) u8 shared_memory[];

// Rows of `Pitch` bytes, whose vectors of 8 elements are swizzled so that columns meet no bank
// twice.
template <class T, int Size, int Pitch>
struct Tile {
  static constexpr int steps = (Size + 15) / 16;
  int start;

  int offset(u32 row, u32 vector) const {
    return start + row * Pitch +
           16 * (vector ^ (Pitch < 128 ? row * Pitch / 128 % (Pitch / 16) : row % 8));
  }
  u32 address(int row, int vector) const {
    return shared_address(shared_memory) + offset(row, vector);
  }

  // A thread copies one vector in each of some rows, of which this is the first.
  static int own_row() { return threadIdx.x / (Pitch / 16); }
  static int own_column() { return threadIdx.x % (Pitch / 16) * 8; }

  // With zeros past `rows` and past `Size` columns. `from` is the thread's first vector.
  template <int Rows, int Threads>
  void start_copy(const T* from, i64 stride, int rows) const {
    constexpr int step = Threads / (Pitch / 16);
    static_assert(step % 8 == 0, "the rows must be swizzled alike");
    if (Pitch > 32 * steps && own_column() >= 16 * steps) return;
    const u32 to = address(own_row(), own_column() / 8);
    const int left = own_column() < Size ? rows - own_row() : 0;
#pragma unroll
    for (int row = 0; row < Rows; row += step, from += step * stride) {
      if (Rows < step && own_row() >= Rows) break;
      asm volatile(
          "{ .reg .pred past; setp.ge.s32 past, %2, %3;"
          "cp.async.cg.shared.global [%0], [%1], 16, past; }" ::"r"(to + row * Pitch),
          "l"(from), "r"(row), "r"(left)
          : "memory");
    }
  }

  // sums += a @ this, or its transpose: by one warp, or on sm_90 by four.
  template <bool Transposed, int Columns, int Depth>
  void multiply(float (&sums)[Columns][4], u32 (&a)[Depth][4]) const {
#ifdef BY_GROUPS
    pin(sums), pin(a);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      const u64 b = operand_at<Pitch>(address(0, 0));
      Transposed ? add_scores(sums[0], a[k], b + 2 * k) : add_values(sums[0], a[k], b + Pitch * k);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums), pin(a);
#else
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < Depth * Columns / 2; ++i) {
      const int k = i / (Columns / 2), j = i % (Columns / 2);
      u32 b[4];
      load_matrices<!Transposed>(
          b, Transposed ? address(16 * j + lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2)
                        : address(16 * k + lane % 16, 2 * j + lane / 16));
      multiply_add<T>(sums[2 * j], a[k], b[0], b[1]);
      multiply_add<T>(sums[2 * j + 1], a[k], b[2], b[3]);
    }
#endif
  }
};

// Strides are in elements, for the batch, head and position axes. With `places`, as number_tokens
// gives them, each sequence's real tokens lie one after another, and `queries` is the most in one.
// A bias that is the same for every query is `KeyBiased`, and joins the mask's penalty.
template <class T, class Result, class Mask, bool KeyBiased, bool Biased, bool Grouped, bool Causal,
          int Size, int Pitch, int Warps, int Keys>
__global__ __launch_bounds__(32 * Warps) void attention_on_tensor_cores(
    const T* q, const T* k, const T* v, const Mask* mask, const int* places, Result* y,
    Extents q_strides, Extents k_strides, Extents v_strides, Extents y_strides, int heads,
    int group, int queries, int keys, const T* bias, Extents bias_strides, float given_scale,
    float output_factor, Fault* nan) {
  using Rows = Tile<T, Size, Pitch>;
  constexpr int steps = Rows::steps;
  // Two sets of the keys' penalties, the queries, and two sets of keys and values.
  auto* penalties = reinterpret_cast<float(*)[Keys]>(shared_memory);
  const Rows query_tile{1024};
  const auto tile_of = [](int first_key, int which) {
    return Rows{1024 + (16 * Warps + (first_key / Keys % 2 * 2 + which) * Keys) * Pitch};
  };

  const float scale = log2e * (given_scale != 0 ? given_scale : rsqrtf(Size));
  const int lane = threadIdx.x % 32;
  const int pair = lane % 4 * 2;
  const int warp_row = threadIdx.x / 32 * 16;
  const unsigned query_tiles = (queries + 16 * Warps - 1) / (16 * Warps);
  const int first_query = blockIdx.x % query_tiles * 16 * Warps;
  const int head = blockIdx.x / query_tiles % heads;
  const i64 batch = blockIdx.x / query_tiles / heads;
  const auto at = [&](auto* tensor, const Extents& strides, int position) {
    return tensor + batch * strides[0] + head * strides[1] + position * strides[2];
  };
  q = at(q, q_strides, first_query + Rows::own_row()) + Rows::own_column();
  const int to_shared_head = Grouped ? head / group - head : 0;
  k = at(k, k_strides, Rows::own_row()) + to_shared_head * k_strides[1] + Rows::own_column();
  v = at(v, v_strides, Rows::own_row()) + to_shared_head * v_strides[1] + Rows::own_column();
  y = at(y, y_strides, first_query);
  release_next_kernel();
  wait_for_previous_kernel();
  if (places != nullptr) {
    const int first_token = places[batch * (queries + 1)];
    keys = queries = places[batch * (queries + 1) + queries] - first_token;
    if (first_query >= queries) return;
    q += first_token * q_strides[2], k += first_token * k_strides[2];
    v += first_token * v_strides[2], y += first_token * y_strides[2];
  }

  const int end = Causal ? min(keys, first_query + 16 * Warps) : keys;
  Mask seen = 0;
  T key_bias = T(0.0f);
  const auto start_keys = [&](int first) {
    if (first >= end) return;
    tile_of(first, 0).template start_copy<Keys, 32 * Warps>(k, k_strides[2], keys - first);
    tile_of(first, 1).template start_copy<Keys, 32 * Warps>(v, v_strides[2], keys - first);
    k += Keys * k_strides[2], v += Keys * v_strides[2];
    const int key = first + threadIdx.x;
    seen = threadIdx.x >= Keys || key >= keys ? 0 : mask != nullptr ? mask[batch * keys + key] : 1;
    if (KeyBiased && threadIdx.x < Keys && key < keys)
      key_bias = at(bias, bias_strides, 0)[key * bias_strides[3]];
  };
  if (end > 0)
    query_tile.template start_copy<16 * Warps, 32 * Warps>(q, q_strides[2], queries - first_query);
  start_keys(0);

  float result[2 * steps][4] = {};
  float peak[2] = {-infinity(), -infinity()};
  float total[2] = {};
  for (int first_key = 0; first_key < end; first_key += Keys) {
    float* penalty = penalties[first_key / Keys % 2];
    if (KeyBiased && float(key_bias) == -infinity()) seen = 0;
    if (threadIdx.x < Keys) penalty[threadIdx.x] = seen != 0 ? as_exponent(key_bias) : -infinity();
    asm volatile("cp.async.wait_all;" ::: "memory");
#ifdef BY_GROUPS
    publish_operands();
#endif
    const bool any_seen = __syncthreads_or(seen != 0);
    start_keys(first_key + Keys);
    if (!any_seen) continue;

    u32 query[steps][4];
#pragma unroll
    for (int step = 0; step < steps; ++step)
      load_matrices<false>(query[step],
                           query_tile.address(warp_row + lane % 16, 2 * step + lane / 16));
    float scores[Keys / 8][4] = {};
    tile_of(first_key, 0).template multiply<true>(scores, query);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_query + warp_row + lane / 4 + 8 * half;
      float highest = peak[half];
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = score * scale + load<2>(penalty + i / 2 * 8 + pair)[i % 2];
        const int key = first_key + i / 2 * 8 + pair + i % 2;
        if (Biased && row < queries && key < keys)
          score += as_exponent(at(bias, bias_strides, row)[key * bias_strides[3]]);
        if (Causal && key > row) score = -infinity();
        highest = fmaxf(highest, score);
      }
      highest = lane_max<4>(highest);
      const float earlier = peak[half];
      peak[half] = highest;
      // This query may have seen no key yet.
      if ((Biased || Causal) && highest == -infinity()) highest = 0;
      const float shrink = fast_exp2(earlier - highest);
      total[half] *= shrink;
#pragma unroll
      for (int i = 0; i < 4 * steps; ++i) result[i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        total[half] += score = fast_exp2(score - highest);
      }
    }

    u32 weights[Keys / 16][4];
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i)
      weights[i / 4][i % 4] = pack_pair<T>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    tile_of(first_key, 1).template multiply<false>(result, weights);
  }

  // The results take the place of the warp's queries, so that they leave as whole vectors.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = lane_sum<4>(total[half]);
    const float inverse = sum == 0 ? 0 : __fdividef(1, sum);
#pragma unroll
    for (int i = 0; i < Size / 8; ++i) {
      *reinterpret_cast<u32*>(shared_memory + query_tile.offset(warp_row + lane / 4 + 8 * half, i) +
                              2 * pair) =
          pack_pair<T>(result[i][2 * half] * inverse, result[i][2 * half + 1] * inverse);
    }
  }
  __syncwarp();
#pragma unroll
  for (int first = 0; first < 2 * Size; first += 32) {
    const int row = warp_row + (first + lane) / (Size / 8), vector = (first + lane) % (Size / 8);
    if (row < warp_row + 16 && first_query + row < queries) {
      // Counted in elements, the address would have the compiler split the store into words.
      Result* to = y + (row * (y_strides[2] >> 3) + vector) * 8;
      const auto values =
          load<8>(reinterpret_cast<const T*>(shared_memory + query_tile.offset(row, vector)));
      if constexpr (sizeof(Result) == 1) {
        Vector<Result, 8> steps;
#pragma unroll
        for (int i = 0; i < 8; ++i)
          steps[i] = rounded<Result>(float(values[i]) * output_factor, nan);
        store(to, steps);
      } else {
        store(to, values);
      }
    }
  }
}

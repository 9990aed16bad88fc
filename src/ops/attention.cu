// Strides are in elements, for the batch, head and position axes.
template <class T>
T* head_of(T* tensor, const Extents& strides, i64 batch, int head) {
  return tensor + batch * strides[0] + head * strides[1];
}

#if __CUDA_ARCH__ >= 800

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

template <class T>
u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (type_code<T> == type_code<f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <bool Transposed>
void load_matrices(u32 (&to)[4], const void* row) {
#define LDMATRIX(suffix)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
               : "r"(u32(__cvta_generic_to_shared(row)))                                 \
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

// Starts copying `Keys` rows to shared memory, with zeros past `rows` and past `Size` columns.
template <int Size, int Threads, class T, int Keys, int Pitch>
void start_tile(T (&tile)[Keys][Pitch], const T* from, i64 stride, int rows) {
  constexpr int vectors = (Pitch - 8) / 8;
#pragma unroll
  for (int i = threadIdx.x; i < Keys * vectors; i += Threads) {
    const int row = i / vectors;
    const int column = i % vectors * 8;
    const bool inside = row < rows && column < Size;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     u32(__cvta_generic_to_shared(&tile[row][column]))),
                 "l"(inside ? from + row * stride + column : from), "r"(inside ? 16 : 0)
                 : "memory");
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// A block takes 16 * Warps queries of one head, and streams that head's keys and values through
// shared memory, `Keys` at a time. A warp keeps its 16 queries, their scores and their results in
// registers, as tensor-core fragments: a lane has rows lane / 4 and lane / 4 + 8, and in each 8
// columns the two from lane % 4 * 2. The softmax is rescaled as each tile raises the maximum.
template <class T, class Mask, bool Biased, bool Causal, int Size, int Warps, int Keys>
__global__ __launch_bounds__(32 * Warps) void attention_on_tensor_cores(
    const T* q, const T* k, const T* v, const Mask* mask, T* y, Extents q_strides,
    Extents k_strides, Extents v_strides, Extents y_strides, int heads, int queries, int keys, int,
    const T* bias, Extents bias_strides, float given_scale) {
  constexpr int steps = (Size + 15) / 16;
  // The extra 16 bytes put neighbouring rows in different banks.
  __shared__ alignas(16) T key_tile[Keys][16 * steps + 8];
  __shared__ alignas(16) T value_tile[Keys][16 * steps + 8];
  __shared__ alignas(8) float key_bias[Keys];

  constexpr float log2e = 1.44269504f;  // Scores are in powers of two.
  const float scale = log2e * (given_scale != 0 ? given_scale : rsqrtf(Size));
  const int lane = threadIdx.x % 32;
  const int pair = lane % 4 * 2;
  const unsigned query_tiles = (queries + 16 * Warps - 1) / (16 * Warps);
  const int first_query = (blockIdx.x % query_tiles * Warps + threadIdx.x / 32) * 16 + lane / 4;
  const int head = blockIdx.x / query_tiles % heads;
  const i64 batch = blockIdx.x / query_tiles / heads;
  q = head_of(q, q_strides, batch, head);
  k = head_of(k, k_strides, batch, head);
  v = head_of(v, v_strides, batch, head);
  y = head_of(y, y_strides, batch, head);
  wait_for_previous_kernel();
  release_next_kernel();

  u32 query[steps][4];
#pragma unroll
  for (int i = 0; i < 4 * steps; ++i) {
    const int row = first_query + i % 2 * 8;
    const int column = i / 2 * 8 + pair;
    query[i / 4][i % 4] = row < queries && column < Size
                              ? *reinterpret_cast<const u32*>(q + row * q_strides[2] + column)
                              : 0;
  }

  float result[2 * steps][4] = {};
  float peak[2] = {-infinity(), -infinity()};
  float total[2] = {};
  const int end = Causal ? min(keys, int(blockIdx.x % query_tiles + 1) * 16 * Warps) : keys;
  for (int first_key = 0; first_key < end; first_key += Keys) {
    if (first_key > 0) __syncthreads();
    start_tile<Size, 32 * Warps>(key_tile, k + first_key * k_strides[2], k_strides[2],
                                 keys - first_key);
    start_tile<Size, 32 * Warps>(value_tile, v + first_key * v_strides[2], v_strides[2],
                                 keys - first_key);
    bool any_seen = false;
#pragma unroll
    for (int i = threadIdx.x; i < Keys; i += 32 * Warps) {
      const bool seen =
          first_key + i < keys && (mask == nullptr || mask[batch * keys + first_key + i] != 0);
      key_bias[i] = seen ? 0 : -infinity();
      any_seen |= seen;
    }
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    if (!__syncthreads_or(any_seen)) continue;

    float scores[Keys / 8][4] = {};
#pragma unroll
    for (int j = 0; j < Keys / 16; ++j) {
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        u32 b[4];
        load_matrices<false>(
            b, &key_tile[16 * j + lane % 8 + lane / 16 * 8][16 * step + lane / 8 % 2 * 8]);
        multiply_add<T>(scores[2 * j], query[step], b[0], b[1]);
        multiply_add<T>(scores[2 * j + 1], query[step], b[2], b[3]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float highest = peak[half];
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = score * scale + key_bias[i / 2 * 8 + pair + i % 2];
        const int row = first_query + 8 * half;
        const int key = first_key + i / 2 * 8 + pair + i % 2;
        if (Biased && row < queries && key < keys) {
          score += log2e * head_of(bias, bias_strides, batch,
                                   head)[row * bias_strides[2] + key * bias_strides[3]];
        }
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

#pragma unroll
    for (int j = 0; j < Keys / 16; ++j) {
      u32 weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        weights[i] =
            pack_pair<T>(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        u32 b[4];
        load_matrices<true>(b, &value_tile[16 * j + lane % 16][16 * step + lane / 16 * 8]);
        multiply_add<T>(result[2 * step], weights, b[0], b[1]);
        multiply_add<T>(result[2 * step + 1], weights, b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = lane_sum<4>(total[half]);
    const float inverse = sum == 0 ? 0 : 1 / sum;
    const int row = first_query + 8 * half;
#pragma unroll
    for (int i = 0; i < Size / 8 && row < queries; ++i) {
      *reinterpret_cast<u32*>(y + row * y_strides[2] + 8 * i + pair) =
          pack_pair<T>(result[i][2 * half] * inverse, result[i][2 * half + 1] * inverse);
    }
  }
}

#endif

// A warp takes one query, in f32 throughout. Each lane scores one of 32 keys, and then sums
// `Chunks` of the result's columns; a wider head takes several rounds.
template <class T, class Mask, bool Causal, int Chunks>
__global__ void attention_in_warps(const T* q, const T* k, const T* v, const Mask* mask, T* y,
                                   Extents q_strides, Extents k_strides, Extents v_strides,
                                   Extents y_strides, int heads, int queries, int keys, int size,
                                   const T* bias, Extents bias_strides, float given_scale) {
  const float scale = given_scale != 0 ? given_scale : 1 / sqrtf(size);
  const unsigned query_tiles = (queries + blockDim.y - 1) / blockDim.y;
  const int query = blockIdx.x % query_tiles * blockDim.y + threadIdx.y;
  const int head = blockIdx.x / query_tiles % heads;
  const i64 batch = blockIdx.x / query_tiles / heads;
  const int lane = threadIdx.x;
  if (query >= queries) return;
  q = head_of(q, q_strides, batch, head) + query * q_strides[2];
  k = head_of(k, k_strides, batch, head);
  v = head_of(v, v_strides, batch, head);
  y = head_of(y, y_strides, batch, head) + query * y_strides[2];

  for (int first_column = lane; first_column - lane < size; first_column += 32 * Chunks) {
    float result[Chunks] = {};
    float peak = -infinity();
    float total = 0;
    for (int first_key = 0; first_key < keys; first_key += 32) {
      const int key = first_key + lane;
      const float added =
          bias == nullptr || key >= keys
              ? 0
              : float(head_of(bias, bias_strides, batch,
                              head)[query * bias_strides[2] + key * bias_strides[3]]);
      const bool seen = key < keys && (!Causal || key <= query) && added != -infinity() &&
                        (mask == nullptr || mask[batch * keys + key] != 0);
      if (!__any_sync(~0u, seen)) continue;
      float score = 0;
      for (int i = 0; i < size && seen; ++i) {
        score += float(q[i]) * float(k[key * k_strides[2] + i]);
      }
      score = seen ? score * scale + added : -infinity();
      const float highest = fmaxf(peak, lane_max(score));
      const float shrink = expf(peak - highest);
      const float weight = expf(score - highest);
      peak = highest;
      total = total * shrink + lane_sum(weight);
#pragma unroll
      for (int c = 0; c < Chunks; ++c) result[c] *= shrink;
      for (int j = 0; j < min(32, keys - first_key); ++j) {
        const float share = __shfl_sync(~0u, weight, j);
        const T* row = v + (first_key + j) * v_strides[2] + first_column;
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          if (first_column + 32 * c < size) result[c] += share * row[32 * c];
        }
      }
    }
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (first_column + 32 * c < size) {
        y[first_column + 32 * c] = T(total == 0 ? 0 : result[c] / total);
      }
    }
  }
}

// Strides are in elements, for the batch, head and position axes.
template <class T>
T* head_of(T* tensor, const Extents& strides, i64 batch, int head) {
  return tensor + batch * strides[0] + head * strides[1];
}

// A warp takes one query, in f32 throughout. Each lane scores one of 32 keys, and then sums
// `Chunks` of the result's columns; a wider head takes several rounds.
template <class T, class Result, class Mask, class Bias, bool Causal, int Chunks>
__global__ void attention_in_warps(const T* q, const T* k, const T* v, const Mask* mask, Result* y,
                                   Extents q_strides, Extents k_strides, Extents v_strides,
                                   Extents y_strides, int heads, int group, int queries, int keys,
                                   int size, const Bias* bias, Extents bias_strides,
                                   float given_scale, float output_factor, Fault* nan) {
  const float scale = given_scale != 0 ? given_scale : 1 / sqrtf(size);
  const unsigned query_tiles = (queries + blockDim.y - 1) / blockDim.y;
  const int query = blockIdx.x % query_tiles * blockDim.y + threadIdx.y;
  const int head = blockIdx.x / query_tiles % heads;
  const i64 batch = blockIdx.x / query_tiles / heads;
  const int lane = threadIdx.x;
  if (query >= queries) return;
  q = head_of(q, q_strides, batch, head) + query * q_strides[2];
  k = head_of(k, k_strides, batch, head / group);
  v = head_of(v, v_strides, batch, head / group);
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
        y[first_column + 32 * c] =
            rounded<Result>(total == 0 ? 0 : result[c] / total * output_factor, nan);
      }
    }
  }
}

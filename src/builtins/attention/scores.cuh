// What a generated `Scores` is made of.

int own_lane() { return threadIdx.x % 32; }

struct Place {
  int batch, head, query, key;
};

// A key, as a lane's first in its tile and a distance that is known when it is compiled.
struct KeyOffset {
  int first, ahead;

  int in_span() const { return ahead % 32 / 8 * 2 + ahead % 2; }
};

// The scores from one place up to and including another, in one head.
struct Box {
  int batch, head, query, key, last_query, last_key;
};

// Of a span of 32 columns, each of four lanes has two in every eight, or else eight neighbours.
// This turns either into the other.
void trade_pairs(u32 (&pairs)[4]) {
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    const int step = turn / 2 + 1, low = turn % 2 * (3 - step);
    const bool is_high = (own_lane() & step) != 0;
    const u32 got = __shfl_xor_sync(~0u, is_high ? pairs[low] : pairs[low + step], step);
    pairs[low] = is_high ? got : pairs[low];
    pairs[low + step] = is_high ? pairs[low + step] : got;
  }
}

// A lane's pairs from a span of `keys`, which is aligned for a run. Long runs take less time in L1.
template <int Run, class T>
Vector<T, 8> load_span(const T* start, int keys) {
  Vector<T, 8> own{};
  if constexpr (Run == 8 && sizeof(T) == 2) {
    if (own_lane() % 4 * 8 < keys) own = load<8>(start + own_lane() % 4 * 8);
    u32 pairs[4];
    memcpy(pairs, &own, sizeof pairs);
    trade_pairs(pairs);
    memcpy(&own, pairs, sizeof pairs);
  } else {
#pragma unroll
    for (int i = 0; i < 8 && 4 * i < keys; i += 2) {
      const auto pair = load<2>(start + 4 * i + own_lane() % 4 * 2);
      memcpy(&own[i], &pair, sizeof pair);
    }
  }
  return own;
}

// Its error, of 2^-11, is that of a score from 16-bit operands.
inline float score_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

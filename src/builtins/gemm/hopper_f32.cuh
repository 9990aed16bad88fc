// How hopper_gemm.cu multiplies f32 with no loss. Each operand is the sum of two tf32, and three
// products stand for one. A tf32 has the range of an f32, so nothing is scaled.
//
//   producer:   x and the weight ---.-------------------------.
//   splitters:                      '--- the weight's low part -'
//   consumers:                                                  split x in registers, and multiply
//
// The tensor cores round their sums towards zero. So each chunk starts from nothing, with its small
// products first, and is added to the total outside them.

// The three other warps of the producer's group fill it. Its stages go with those of the Ring.
template <class T>
struct LowRing : Pipeline<T::stages, T::columns * 128> {
  static constexpr int splitters = 3;
  static constexpr int offset = (Ring<T>::end + T::received_bytes + 1023) / 1024 * 1024;

  LowRing() { this->start += offset; }
};

// The tensor cores cut the weight itself short to get the high part.
template <class T>
void split_weights(Tiles<T> tiles) {
  Ring<T> ring;
  LowRing<T> lows;
  const int own = threadIdx.x % 128 - 32;
  const u32 count = tiles.await_count();
  for (u32 tile = tiles.first; tile < count; tile += T::persists ? gridDim.x : count) {
#pragma unroll 1
    for (int step = 0; step < int(tiles.sizes.steps); ++step, ring.advance(), lows.advance()) {
      const auto* from =
          reinterpret_cast<const float*>(shared_memory + (ring.weight(0) - ring.start));
      auto* to = reinterpret_cast<float*>(shared_memory + (lows.stage() - ring.start));
      constexpr int round = 32 * LowRing<T>::splitters, vectors = 8 * T::columns;
      ring.await();
#pragma unroll
      for (int first = 0; first < vectors; first += 4 * round) {
        Vector<float, 4> runs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i * round + own < vectors)
            runs[i] = load<4>(from + 4 * (first + i * round + own));
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          // The low part is cut short too. The factor makes that a rounding, and keeps a NaN.
#pragma unroll
          for (float& each : runs[i].lanes)
            each = (each - __uint_as_float(__float_as_uint(each) & ~0x1fffu)) * 1.00035f;
          if (first + i * round + own < vectors) store(to + 4 * (first + i * round + own), runs[i]);
        }
      }
      publish_operands();
      __syncwarp();
      lows.release(lows.filled());
    }
  }
}

template <class T>
void accumulate_f32(float (&total)[T::columns / 2], Ring<T>& ring, int steps, int group) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
  LowRing<T> lows;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    lows.slot = ring.slot;
    lows.parity = ring.parity;
    ring.await();
    Split<4> x[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      u32 words[4];
      load_matrices(words, ring.x(0) + row * 128 + 16 * (2 * k + lane / 16 ^ lane % 8));
      x[k] = Split<4>(words);
      pin(x[k].high);
      pin(x[k].low);
    }
    const u64 high = operand_at(ring.weight(0)), low = operand_at(lows.stage());
    float chunk[T::columns / 2];
    lows.await();
    if (T::groups > 1) await_turn(group);
    wgmma_fence();
    multiply_add<false>(chunk, x[0].low, high);
#pragma unroll
    for (int k = 1; k < 12; ++k)
      multiply_add(chunk, k < 4 ? x[k % 4].low : x[k % 4].high,
                   (k / 4 == 1 ? low : high) + k % 4 * 2);
    wgmma_commit();
    if (T::groups > 1) pass_turn(group);
    wgmma_wait<0>();
    pin(chunk);
    ring.release(ring.emptied());
#pragma unroll
    for (int i = 0; i < T::columns / 2; ++i) total[i] += chunk[i];
  }
}

// The operands where they lie, for sums that the parts cannot give.
struct PlainOperands {
  const float *x, *weight;
  i64 channels, taps, height, width;

  template <bool Windows>
  float sum(const Sizes& sizes, int row, int column) const {
    const Pixel corner = Windows ? window_corner(row, sizes) : Pixel{row};
    const float* factor = weight + column * taps * channels;
    float total = 0;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap) {
      const int across = Windows ? sizes.taps_across : 1;
      const u32 y = corner.row + tap / across * int(sizes.dilation[0]);
      const u32 z = corner.column + tap % across * int(sizes.dilation[1]);
      const float* pixel = x + ((corner.image * height + y) * width + z) * channels;
#pragma unroll 1
      for (int i = 0; i < channels; ++i)
        total += (y < height && z < width ? pixel[i] : 0) * *factor++;
    }
    return total;
  }
};

// An infinity's parts make a NaN. So each NaN is summed again plainly, and may turn out infinite.
template <class T>
void mend_nans(Share<T, float>& share, const Finish<T>& finish, const PlainOperands& plain,
               const Sizes& sizes) {
  constexpr int count = T::own_spans * T::own_rows * T::run;
  const auto at = [&](int i) -> float& {
    return share.runs[i / T::run / T::own_rows][i / T::run % T::own_rows][i % T::run];
  };
  float any = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) any += at(i);
  if (any == any) return;
  u64 nans = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) nans |= u64(at(i) != at(i)) << i;
  for (; nans != 0; nans &= nans - 1) {
    const int found = __ffsll(nans) - 1, span = found / T::run / T::own_rows;
    const int row = finish.row_at(found / T::run % T::own_rows);
    const int column = finish.column + span * T::own_step + found % T::run;
    if (row >= finish.rows || !finish.has(span)) continue;
    const float sum = plain.sum<T::has_windows>(
        sizes, row, Epilogue::is_paired ? column / 2 + column % 2 * (finish.columns / 2) : column);
#pragma unroll
    for (int i = 0; i < count; ++i) at(i) = i == found ? sum : at(i);
  }
}

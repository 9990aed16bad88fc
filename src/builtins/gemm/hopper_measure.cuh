// How hopper_gemm.cu stores a tile that a norm follows, as normed_linear.hpp has it.
//
// Each piece is rounded to 16 bits as soon as it is final. A wide tile has no registers to keep it
// as floats, and one that spills takes microseconds longer.

template <class T>
class Measure {
 public:
  explicit Measure(const Finish<T>& finish) : finish_(finish) {}

  void fetch_weights() {
#pragma unroll
    for (int span = 0; span < spans; ++span) {
      const auto run = finish_.read(true, finish_.given.norm_weight, span);
      memcpy(&weights_[span], &run, sizeof run);
    }
  }

  void take(int span, int k, const float (&sums)[T::run]) {
    float values[T::run];
    float(&own)[2] = moments_[span / together][k];
#pragma unroll
    for (int i = 0; i < T::run; ++i) {
      values[i] = sums[i] * finish_.x_spreads[k].scale;
      const bool is_first = i == 0 && span % together == 0;
      own[0] = is_first ? values[i] : own[0] + values[i];
      own[1] = is_first ? values[i] * values[i] : own[1] + values[i] * values[i];
    }
#pragma unroll
    for (int i = 0; i < T::run / 2; ++i)
      pairs_[span][k][i] = pack_pair<Addend>(values[2 * i], values[2 * i + 1]);
  }

  void store() const {
#pragma unroll
    for (int k = 0; k < T::own_rows; ++k) {
      float joined[spans / together];
#pragma unroll
      for (int i = 0; i < spans / together; ++i) joined[i] = moment(moments_[i][k]);
      if (finish_.row_at(k) < finish_.rows) store_row(k, joined);
    }
  }

 private:
  using Addend = Operands::Addend;
  using Pairs = Vector<u32, T::run / 2>;
  static constexpr int spans = T::own_spans;
  // How many of a thread's spans one pair of moments is for.
  static constexpr int together = T::moment_span / 32;

  // Even lanes get the first moment of their four, and odd ones the second.
  float moment(const float (&lane)[2]) const {
    const Operands& given = finish_.given;
    const bool is_odd = threadIdx.x % 2 == 1;
    float own = (is_odd ? lane[1] : lane[0]) + __shfl_xor_sync(~0u, is_odd ? lane[0] : lane[1], 1);
    own += __shfl_xor_sync(~0u, own, 2);
    return is_odd ? own * given.squares_factor + given.epsilon : own * given.sum_factor;
  }

  static u32 multiply(u32 a, u32 b) {
    if constexpr (type_code<Addend> == type_code<f16>) {
      asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    } else {
      asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    }
    return a;
  }

  void store_row(int k, const float* joined) const {
    const Operands& given = finish_.given;
    const i64 line = i64(finish_.row_at(k)) * finish_.columns + finish_.column;
    // Two lanes store the same moment.
    float* moments = given.moments + (u64(line) / T::moment_span * 2 + threadIdx.x % 2);
    float squares = 0;
#pragma unroll
    for (int span = 0; span < spans; ++span) {
      if (!finish_.has(span)) continue;
      const int ahead = span * T::own_step;
      Pairs weighted;
#pragma unroll
      for (int i = 0; i < T::run / 2; ++i)
        weighted[i] = multiply(pairs_[span][k][i], weights_[span][i]);
      if (T::keeps_y)
        opweld::store(reinterpret_cast<u32*>(finish_.epilogue.y + line + ahead), pairs_[span][k]);
      opweld::store(reinterpret_cast<u32*>(given.weighted + line + ahead), weighted);
      if (span % together != 0) continue;
      moments[ahead / T::moment_span * 2] = joined[span / together];
      squares += moments_[span / together][k][1];
    }
    if (squares >= 0x1p31f && squares < infinity()) check(k);
  }

  // The row's floats were all finite, so an infinity comes of rounding. No weight is above 1.
  void check(int k) const {
    u32 carries = 0;
#pragma unroll
    for (int i = 0; i < spans * T::run / 2; ++i)
      carries |= (pairs_[i / (T::run / 2)][k][i % (T::run / 2)] & 0x7c007c00) + 0x04000400;
    finish_.epilogue.check({(carries & 0x80008000) != 0 ? 0x1p16f : 0.f});
  }

  const Finish<T>& finish_;
  Pairs pairs_[spans][T::own_rows];
  Pairs weights_[spans];
  float moments_[spans / together][T::own_rows][2];  // The lane's sums, and those of its squares.
};

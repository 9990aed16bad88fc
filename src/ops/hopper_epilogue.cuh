// What hopper_product.cu does with a thread's sums before and after the products.

template <class T, class Number>
struct Sums;

// For a narrow result, either GELU is x times a fast sigmoid of an odd polynomial.
template <class Result, int Activation>
float activated_for(float x) {
  if (sizeof(Result) == 4 || Activation < 1) return activated<Activation>(x);
  const float square = fminf(x * x, 50);
  float inner = x * (Activation == 1 ? 0.797508f + square * (0.0370056f - 0.000351519f * square)
                                     : 0.79788456f + 0.0356774f * square);
  asm("tanh.approx.f32 %0, %0;" : "+f"(inner));
  return 0.5f * x * inner + 0.5f * x;
}

template <int Run, class Element>
Vector<Element, Run> read_run(const Element* from, i64 offset, bool is_there) {
  return from != nullptr && is_there ? load<Run>(from + offset) : Vector<Element, Run>{};
}

template <int Run, class Result>
void write_run(Result* to, const float (&values)[Run]) {
  Vector<Result, Run> result;
#pragma unroll
  for (int i = 0; i < Run; i += 2) {
    if constexpr (sizeof(Result) == 4) {
      result[i] = values[i], result[i + 1] = values[i + 1];
    } else {
      const u32 pair = pack_pair<Result>(values[i], values[i + 1]);
      memcpy(&result[i], &pair, 2 * sizeof(Result));
    }
  }
  store(to, result);
}

// What a norm makes of a row with `Spans` pairs of moments, which its four lanes read in parts.
template <int Spans>
struct Spread {
  float mean = 0, scale = 1, deviation = 1;
  float square = 0;

  void read(const float* moments, int row, bool is_there) {
#pragma unroll
    for (int first = 0; first < Spans; first += 8) {
      const int span = first + threadIdx.x % 4 * 2;
      const auto two = read_run<4>(moments, (i64(row) * Spans + span) * 2, is_there && span < Spans);
      mean += two[0] + two[2], square += two[1] + two[3];
    }
  }

  void join() {
    if constexpr (Spans > 0) {
      mean = lane_sum<4>(mean) * (1.f / Spans), square = lane_sum<4>(square) * (1.f / Spans);
      // A variance below this is lost in the rounding.
      const float variance = fmaxf(square - mean * mean, fabsf(square) * 0x1p-23f);
      scale = rsqrtf(variance), deviation = variance * scale;
    }
  }
};

// The operands of normed_linear.hpp. A norm that is not there has no spans.
template <class Element, int XSpans, int ResidualSpans, bool Measures>
struct Norms {
  static constexpr int x_spans = XSpans, residual_spans = ResidualSpans;
  static constexpr bool measures = Measures;
  const float* x_moments;
  const Element* x_drift;
  const float* residual_moments;
  const Element* residual_drift;
  const Element* weight;
  Element* weighted;
  float* moments;
  float epsilon;
  bool centred;
};

// Sums of 16-bit operands start from the bias and the residual, and have 0 for `Scales`. The others
// are scaled afterwards, by one number (1) or by one for each column (2).
template <class T, class Addend, class Result, class N>
struct Epilogue {
  using Floats = Sums<T, float>;
  static constexpr int own_rows = 2 * T::strips;

  const Addend* bias;
  const Addend* residual;
  const float* scale;
  Result* y;
  float output_factor;
  N norms;
  int rows, columns;
  int row, column;  // The thread's first.
  Spread<N::x_spans> x_spreads[own_rows];
  Vector<Addend, T::run> norm_weights[T::spans];

  void prefetch_columns(int first) const {
    const int own = first + 8 * threadIdx.x;
    if (8 * threadIdx.x >= T::columns || own >= columns) return;
    if (bias != nullptr) prefetch(bias + own);
    if (N::x_spans > 0) prefetch(norms.x_drift + own);
    if (N::residual_spans > 0) prefetch(norms.residual_drift + own);
    if (N::measures) prefetch(norms.weight + own);
  }

  // What a norm of x is not to scale starts out divided by that scale.
  template <bool Adds>
  void start(Floats& sums) {
    Spread<N::residual_spans> residual_spreads[own_rows];
#pragma unroll
    for (int k = 0; k < own_rows; ++k) {
      const int r = row + sums.row(k);
      (x_spreads[k] = {}).read(norms.x_moments, r, r < rows);
      residual_spreads[k].read(norms.residual_moments, r, r < rows);
    }
    Vector<Addend, T::run> shifts[T::spans], x_drifts[T::spans], residual_drifts[T::spans];
    Vector<Addend, T::run> added[T::pieces];
#pragma unroll
    for (int piece = 0; piece < T::pieces; ++piece) {
      const int r = row + sums.row(piece), c = column + sums.column(piece), span = piece / own_rows;
      added[piece] = read_run<T::run>(residual, i64(r) * columns + c,
                                      Adds && T::owns(piece) && r < rows && c < columns);
      if (piece % own_rows > 0) continue;
      shifts[span] = read_run<T::run>(bias, c, c < columns);
      x_drifts[span] = read_run<T::run>(norms.x_drift, c, N::x_spans > 0 && c < columns);
      residual_drifts[span] =
          read_run<T::run>(norms.residual_drift, c, N::residual_spans > 0 && c < columns);
      norm_weights[span] = read_run<T::run>(norms.weight, c, N::measures && c < columns);
    }
#pragma unroll
    for (int k = 0; k < own_rows; ++k) x_spreads[k].join(), residual_spreads[k].join();
#pragma unroll
    for (int piece = 0; piece < T::pieces; ++piece) {
      const int span = piece / own_rows;
      const auto& of_x = x_spreads[piece % own_rows];
      const auto& of_residual = residual_spreads[piece % own_rows];
#pragma unroll
      for (int i = 0; i < T::run; ++i) {
        float value = shifts[span][i], addend = added[piece][i];
        if (N::residual_spans > 0) addend -= of_residual.mean * residual_drifts[span][i];
        if (Adds) value += addend * of_residual.scale;
        if (N::x_spans > 0) value = value * of_x.deviation - of_x.mean * x_drifts[span][i];
        sums.at(piece, i) = T::owns(piece) ? value : 0;
      }
    }
  }

  template <int Scales, class Number>
  Floats scaled(Sums<T, Number>& sums) const {
    Floats result;
    const float only = *scale;
#pragma unroll
    for (int piece = 0; piece < T::pieces; ++piece) {
      const int c = column + sums.column(piece);
      const auto shifts = read_run<T::run>(bias, c, c < columns);
      const auto scales = read_run<T::run>(scale, c, Scales == 2 && c < columns);
#pragma unroll
      for (int i = 0; i < T::run; ++i)
        result.at(piece, i) = sums.at(piece, i) * (Scales == 2 ? scales[i] : only) + shifts[i];
    }
    return result;
  }

  // The runs of four lanes make a span.
  void measure(float (&values)[T::run], int span, i64 offset, bool is_there) const {
    static_assert(T::run == 8);
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < T::run; ++i) {
      sum += values[i], squares += values[i] * values[i];
      values[i] *= norm_weights[span][i];
    }
    if (is_there) write_run(norms.weighted + offset, values);
    const float pair[2] = {lane_sum<4>(sum) * (norms.centred ? 1.f / 32 : 0),
                           lane_sum<4>(squares) / 32 + norms.epsilon};
    if (is_there && threadIdx.x % 4 == 0) write_run(norms.moments + offset / 16, pair);
  }

  template <int Activation>
  void finish(Floats sums) const {
#pragma unroll
    for (int piece = 0; piece < T::pieces; ++piece) {
      if (!T::owns(piece)) continue;
      const float factor = N::x_spans > 0 ? x_spreads[piece % own_rows].scale : 1;
      float values[T::run];
#pragma unroll
      for (int i = 0; i < T::run; ++i) {
        values[i] = activated_for<Result, Activation>(sums.at(piece, i) * factor) *
                    (sizeof(Result) == 1 ? output_factor : 1);
      }
      const int r = row + sums.row(piece), c = column + sums.column(piece);
      const bool is_there = r < rows && c < columns;
      if (is_there && (!N::measures || y != nullptr)) write_run(y + i64(r) * columns + c, values);
      if constexpr (N::measures) measure(values, piece / own_rows, i64(r) * columns + c, is_there);
    }
  }
};

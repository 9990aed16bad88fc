// What hopper_gemm.cu does with a thread's sums before and after the MMAs.
//
// A kernel of a few microseconds runs each instruction once, from a cold cache and with no other
// warp to hide it. So all that can be is decided as it is compiled.

// The sums that a thread is to store: a run in each of some spans of some rows.
template <class T, class Number>
struct Share {
  Number runs[T::own_spans][T::own_rows][T::run];
};

// What a norm makes of a row with `Spans` pairs of moments, which its four lanes read in parts.
template <int Spans>
struct Spread {
  Vector<float, 4> parts[Spans / 8 + 1];
  float mean = 0, scale = 1, deviation = 1;

  void fetch(const float* moments, int row) {
    const int own = threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; 8 * i < Spans; ++i) {
      parts[i] = 8 * i + own < Spans ? load<4>(moments + (i64(row) * Spans + own) * 2 + 16 * i)
                                     : Vector<float, 4>{};
    }
  }

  void join() {
    if constexpr (Spans > 0) {
      float means = 0, squares = 0;
#pragma unroll
      for (int i = 0; 8 * i < Spans; ++i) {
        means += parts[i][0] + parts[i][2];
        squares += parts[i][1] + parts[i][3];
      }
      mean = lane_sum<4>(means) * (1.f / Spans);
      const float square = lane_sum<4>(squares) * (1.f / Spans);
      // A variance below this is lost in the rounding.
      const float variance = fmaxf(square - mean * mean, fabsf(square) * 0x1p-23f);
      scale = rsqrtf(variance);
      deviation = variance * scale;
    }
  }
};

// Config says which of these there are. Sums of 16-bit operands have 0 for its `scales`; the others
// are scaled by one number (1), or by one for each column (2). The rest is as in normed_linear.hpp,
// and a norm that is not there has no spans.
struct Operands {
  using Addend = Config::Addend;

  const Addend *bias, *residual;
  const float* scale;
  const float* x_moments;
  const Addend* x_drift;
  const float* residual_moments;
  const Addend *residual_drift, *norm_weight;
  Addend* weighted;
  float* moments;
  alignas(8) float epsilon;
  alignas(8) float sum_factor;
  alignas(8) float squares_factor;
};

// For one tile. Its steps are apart so that the MMAs can hide the loads and the arithmetic.
template <class T>
struct Finish {
  using Addend = Operands::Addend;
  using Floats = Share<T, float>;
  using Run = Vector<Addend, T::run>;
  static constexpr int own_rows = T::own_rows, spans = T::own_spans;
  // What the epilogue reads for each element waits in registers, if there are enough.
  static constexpr bool holds = Epilogue::held_bytes > 0 && !Epilogue::is_paired && !T::is_f32 &&
                                T::columns <= 128 &&
                                Epilogue::held_bytes * spans * own_rows * T::run <= 256;

  const Operands& given;
  const Epilogue& epilogue;
  int rows, columns;
  int row, column;  // The thread's first.
  Spread<T::x_spans> x_spreads[own_rows];
  Spread<T::residual_spans> residual_spreads[own_rows];
  Run shifts[spans], x_drifts[spans], residual_drifts[spans], norm_weights[spans];
  Run added[spans][own_rows];
  Epilogue::Held<T::run> held[spans][own_rows];

  static void prefetch_columns(const Operands& given, int first, int columns) {
    const int own = first + 8 * threadIdx.x;
    if (8 * threadIdx.x >= T::columns || own >= columns) return;
    if (T::biased) prefetch(given.bias + own);
    if (T::x_spans > 0) prefetch(given.x_drift + own);
    if (T::residual_spans > 0) prefetch(given.residual_drift + own);
    if (T::measures) prefetch(given.norm_weight + own);
  }

  int row_at(int k) const { return row + k / 2 * 64 + k % 2 * 8; }
  bool has(int span) const { return !T::ragged || column + span * T::own_step < columns; }

  template <class Element>
  Vector<Element, T::run> read(bool is_given, const Element* line, int span) const {
    if (!is_given || !has(span)) return {};
    if constexpr (Epilogue::is_paired) {
      // The run alternates between the two halves of the columns.
      const Element* first = line + (column + span * T::own_step) / 2;
      const Vector<Element, T::run / 2> halves[2] = {load<T::run / 2>(first),
                                                     load<T::run / 2>(first + columns / 2)};
      Vector<Element, T::run> run;
      for (int i = 0; i < T::run; ++i) run[i] = halves[i % 2][i / 2];
      return run;
    }
    return load<T::run>(line + column + span * T::own_step);
  }

  // A row past the last reads that one.
  void fetch() {
#pragma unroll
    for (int k = 0; k < own_rows; ++k) {
      const int r = min(row_at(k), rows - 1);
      x_spreads[k].fetch(given.x_moments, r);
      residual_spreads[k].fetch(given.residual_moments, r);
#pragma unroll
      for (int span = 0; span < spans; ++span)
        added[span][k] = read(T::adds, given.residual + i64(r) * columns, span);
    }
#pragma unroll
    for (int span = 0; span < spans; ++span) {
      shifts[span] = read(T::biased, given.bias, span);
      x_drifts[span] = read(T::x_spans > 0, given.x_drift, span);
      residual_drifts[span] = read(T::residual_spans > 0, given.residual_drift, span);
    }
  }

  void fetch_held() {
#pragma unroll
    for (int piece = 0; piece < spans * own_rows && holds; ++piece) {
      const int span = piece / own_rows, k = piece % own_rows;
      held[span][k] = epilogue.fetch<T::run>(min(row_at(k), rows - 1),
                                             has(span) ? column + span * T::own_step : 0);
    }
  }

  void fetch_norm_weights() {
#pragma unroll
    for (int span = 0; span < spans; ++span)
      norm_weights[span] = read(T::measures, given.norm_weight, span);
  }

  // What goes with the sums. A norm of x scales them all, so it is divided by that scale.
  Floats addends() {
    Floats result;
#pragma unroll
    for (int k = 0; k < own_rows; ++k) {
      x_spreads[k].join();
      residual_spreads[k].join();
    }
#pragma unroll
    for (int piece = 0; piece < spans * own_rows; ++piece) {
      const int span = piece / own_rows, k = piece % own_rows;
#pragma unroll
      for (int i = 0; i < T::run; ++i) {
        float value = T::biased ? shifts[span][i] : 0.f, addend = added[span][k][i];
        if (T::residual_spans > 0) addend -= residual_spreads[k].mean * residual_drifts[span][i];
        if (T::adds) value += addend * residual_spreads[k].scale;
        if (T::x_spans > 0)
          value = value * x_spreads[k].deviation - x_spreads[k].mean * x_drifts[span][i];
        result.runs[span][k][i] = value;
      }
    }
    return result;
  }

  Floats with_addends(const Floats& sums) {
    Floats result = addends();
#pragma unroll
    for (int i = 0; i < spans * own_rows * T::run; ++i) {
      const int span = i / T::run / own_rows, k = i / T::run % own_rows;
      result.runs[span][k][i % T::run] += sums.runs[span][k][i % T::run];
    }
    return result;
  }

  template <class Number>
  Floats scaled(const Share<T, Number>& sums) const {
    Floats result;
    const float only = *given.scale;
#pragma unroll
    for (int piece = 0; piece < spans * own_rows; ++piece) {
      const int span = piece / own_rows, k = piece % own_rows;
      const auto shift = read(T::biased, given.bias, span);
      const auto scales = read(T::scales == 2, given.scale, span);
#pragma unroll
      for (int i = 0; i < T::run; ++i)
        result.runs[span][k][i] =
            sums.runs[span][k][i] * (T::scales == 2 ? scales[i] : only) + shift[i];
    }
    return result;
  }

  // The runs of four lanes make a span. Even lanes get its first moment, and odd ones its second.
  float moment(const float (&values)[T::run]) const {
    static_assert(T::run == 8);
    const bool is_odd = threadIdx.x % 2 == 1;
    float sum = values[0], squares = values[0] * values[0];
#pragma unroll
    for (int i = 1; i < T::run; ++i) {
      sum += values[i];
      squares += values[i] * values[i];
    }
    float own = (is_odd ? squares : sum) + __shfl_xor_sync(~0u, is_odd ? sum : squares, 1);
    own += __shfl_xor_sync(~0u, own, 2);
    return is_odd ? own * given.squares_factor + given.epsilon : own * given.sum_factor;
  }

  void store(const Floats& sums) const {
#pragma unroll
    for (int k = 0; k < own_rows; ++k) {
      float values[spans][T::run], moments[spans];
#pragma unroll
      for (int span = 0; span < spans; ++span) {
#pragma unroll
        for (int i = 0; i < T::run; ++i)
          values[span][i] = sums.runs[span][k][i] * x_spreads[k].scale;
        if constexpr (T::measures) moments[span] = moment(values[span]);
      }
      if (row_at(k) < rows) store_row(k, values, moments);
    }
  }

  static constexpr int stored_run = Epilogue::is_paired ? T::run / 2 : T::run;

  void store_result(int k, int span, const float (&values)[T::run], float* stored) const {
    const int own_row = row_at(k), first = column + span * T::own_step;
    if constexpr (holds) {
      epilogue.store<T::run>(own_row, first, values, values, held[span][k], stored);
    } else if constexpr (Epilogue::is_paired) {
      float halves[2][stored_run];
      for (int i = 0; i < T::run; ++i) halves[i % 2][i / 2] = values[i];
      epilogue.store<stored_run>(own_row, first / 2, halves[0], halves[1],
                                 epilogue.fetch<stored_run>(own_row, first / 2), stored);
    } else {
      epilogue.store<T::run>(own_row, first, values, values, epilogue.fetch<T::run>(own_row, first),
                             stored);
    }
  }

  void store_row(int k, float (&values)[spans][T::run], const float* moments) const {
    const i64 line = i64(row_at(k)) * columns + column;
    float stored[spans * stored_run] = {};
#pragma unroll
    for (int span = 0; span < spans; ++span) {
      if (!has(span)) continue;
      if (T::keeps_y) store_result(k, span, values[span], stored + span * stored_run);
      if (!T::measures) continue;
#pragma unroll
      for (int i = 0; i < T::run; ++i) {
        values[span][i] *= norm_weights[span][i];
        // No weight is above 1, so where y is stored it is the one to check.
        if constexpr (!T::keeps_y) stored[span * T::run + i] = values[span][i];
      }
      store_run(given.weighted + line + span * T::own_step, values[span]);
      // Two lanes store the same moment.
      (given.moments + (u64(line) / 32 * 2 + threadIdx.x % 2))[span * T::own_step / 16] =
          moments[span];
    }
    epilogue.check(stored);
  }
};

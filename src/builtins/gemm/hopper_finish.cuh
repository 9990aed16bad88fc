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
  static constexpr int pairs = Spans > 4 && Spans % 2 == 0 ? 2 : 1;  // In a part.

  Vector<float, 2 * pairs> parts[Spans / (4 * pairs) + 1];
  float mean = 0, scale = 1, deviation = 1;

  void fetch(const float* moments, int row, int row_step) {
    const int own = threadIdx.x % 4 * pairs;
#pragma unroll
    for (int i = 0; 4 * pairs * i < Spans; ++i) {
      parts[i] = 4 * pairs * i + own < Spans
                     ? load<2 * pairs>(moments + i64(row) * row_step + own * 2 + 8 * pairs * i)
                     : Vector<float, 2 * pairs>{};
    }
  }

  void join() {
    if constexpr (Spans > 0) {
      float means = 0, squares = 0;
#pragma unroll
      for (int i = 0; 4 * pairs * i < Spans; ++i) {
        means += pairs > 1 ? parts[i][0] + parts[i][2 * pairs - 2] : parts[i][0];
        squares += pairs > 1 ? parts[i][1] + parts[i][2 * pairs - 1] : parts[i][1];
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
  i64 x_moments_step, residual_moments_step;  // From a row's to the next row's.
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
  static constexpr int stored_run = Epilogue::is_paired ? T::run / 2 : T::run;
  static constexpr bool fetches_residual = T::adds && T::residual_steps == 0;
  // What the epilogue reads for each element waits in registers, if there are enough.
  static constexpr bool holds =
      Epilogue::held_bytes == 0 || (!Epilogue::is_paired && !T::is_f32 && T::columns <= 128 &&
                                    Epilogue::held_bytes * spans * own_rows * T::run <= 256);

  const Operands& given;
  const Epilogue& epilogue;
  int rows, columns;
  int row, column;  // The thread's first.
  Spread<T::x_spans> x_spreads[own_rows];
  Spread<T::residual_spans> residual_spreads[own_rows];
  Run shifts[spans], x_drifts[spans], residual_drifts[spans];
  Run added[spans][own_rows];
  Epilogue::Held<stored_run> held[spans][own_rows];

  static void prefetch_columns(const Operands& given, int first, int columns) {
    const int own = first + 8 * threadIdx.x;
    if (8 * threadIdx.x >= T::columns || own >= columns) return;
    if (T::biased) prefetch_line(given.bias + own);
    if (T::x_spans > 0) prefetch_line(given.x_drift + own);
    if (T::residual_spans > 0) prefetch_line(given.residual_drift + own);
    if (T::measures) prefetch_line(given.norm_weight + own);
  }

  // For the group's next tile, of which each thread takes a row.
  void prefetch_tile(int first_row, int first_column) const {
    const int own = first_row + threadIdx.x % T::rows;
    if (Epilogue::is_paired || own >= rows) return;
#pragma unroll
    for (int i = first_column; i < first_column + T::columns; i += 64) {
      if (T::ragged && i >= columns) return;
      if (fetches_residual) prefetch_line(given.residual + i64(own) * columns + i);
      epilogue.prefetch(own, i);
    }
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
      x_spreads[k].fetch(given.x_moments, r, given.x_moments_step);
      residual_spreads[k].fetch(given.residual_moments, r, given.residual_moments_step);
#pragma unroll
      for (int span = 0; span < spans; ++span)
        added[span][k] = read(fetches_residual, given.residual + i64(r) * columns, span);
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
      held[span][k] = epilogue.fetch<stored_run>(min(row_at(k), rows - 1),
                                                 has(span) ? column + span * T::own_step : 0);
    }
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
        const auto& spread = residual_spreads[k];
        float value = T::biased ? shifts[span][i] : 0.f;
        if (T::residual_spans > 0) value -= spread.mean * spread.scale * residual_drifts[span][i];
        if (fetches_residual) value += added[span][k][i] * spread.scale;
        if (T::x_spans > 0)
          value = value * x_spreads[k].deviation - x_spreads[k].mean * x_drifts[span][i];
        result.runs[span][k][i] = value;
      }
      if (T::residual_steps > 0 || !T::adds) pin(result.runs[span][k]);
    }
    return result;
  }

  // The span is half of a swizzled box in shared memory.
  void add_residual(float (&sums)[T::run], int span, int k, const u8* box) const {
    const int vector = (span % 2 * 4 + threadIdx.x % 4) ^ threadIdx.x % 32 / 4;
    const int line = row % T::rows + k / 2 * 64 + k % 2 * 8;
    const Run run = load<T::run>(reinterpret_cast<const Addend*>(box + 128 * line + 16 * vector));
#pragma unroll
    for (int i = 0; i < T::run; ++i)
      sums[i] += run[i] * (residual_spreads[k].scale * x_spreads[k].deviation);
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

  void store(const Floats& sums) const {
#pragma unroll
    for (int k = 0; k < own_rows; ++k) {
      float values[spans][T::run];
#pragma unroll
      for (int i = 0; i < spans * T::run; ++i)
        values[i / T::run][i % T::run] = sums.runs[i / T::run][k][i % T::run] * x_spreads[k].scale;
      if (row_at(k) < rows) store_row(k, values);
    }
  }

  void store_result(int k, int span, const float (&values)[T::run], float* stored) const {
    const int own_row = row_at(k), first = (column + span * T::own_step) / (T::run / stored_run);
    const auto operands = holds ? held[span][k] : epilogue.fetch<stored_run>(own_row, first);
    if constexpr (Epilogue::is_paired) {
      float halves[2][stored_run];
      for (int i = 0; i < T::run; ++i) halves[i % 2][i / 2] = values[i];
      epilogue.store<stored_run>(own_row, first, halves[0], halves[1], operands, stored);
    } else {
      epilogue.store<T::run>(own_row, first, values, values, operands, stored);
    }
  }

  void store_row(int k, const float (&values)[spans][T::run]) const {
    float stored[spans * stored_run] = {};
#pragma unroll
    for (int span = 0; span < spans; ++span) {
      if (has(span)) store_result(k, span, values[span], stored + span * stored_run);
    }
    epilogue.check(stored);
  }
};

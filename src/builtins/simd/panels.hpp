// The inner loop that GEMMs and attention share.
//
// A panel is a few vectors' worth of one operand's rows, transposed, so that a lane has a row. Each
// element of the other operand is broadcast from where it lies, so that one is never copied. The
// sums come out transposed too.
#pragma once

#include <utility>

#include "device/batch.hpp"

namespace opweld {
namespace {

// With six rows of sums this wide, the sums and their operands fill the registers.
constexpr int panel_vectors = compiled_width == VectorWidth::avx512 ? 4 : 2;
constexpr int broadcast_rows = 6;

struct FloatMath {
  static Batch add(const Batch& a, const Batch& b) { return a + b; }
  static Batch multiply_add(const Batch& a, const Batch& b, const Batch& sum) {
    return xsimd::fma(a, b, sum);
  }
};

// The even lanes of `a` and then of `b`, or the odd ones.
template <int Parity>
Batch every_other(const Batch& a, const Batch& b) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return Batch(__builtin_shufflevector(a.data, b.data, (2 * Lane + Parity)...));
  }
  (std::make_integer_sequence<int, lanes>());
}

// A round moves the lowest bit of each element's index to the top.
inline void transpose(Batch (&square)[lanes]) {
#pragma GCC unroll 4
  for (int bit = 1; bit < lanes; bit *= 2) {
    Batch next[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes / 2; ++i) {
      next[i] = every_other<0>(square[2 * i], square[2 * i + 1]);
      next[lanes / 2 + i] = every_other<1>(square[2 * i], square[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = next[i];
  }
}

// Writes each column of up to `lanes` rows as one vector, `step` vectors after the last.
__attribute__((flatten)) inline void load_transposed(Batch* to, std::int64_t step,
                                                     const float* from, std::int64_t stride,
                                                     std::int64_t rows, std::int64_t columns) {
  for (std::int64_t first = 0; first < columns; first += lanes) {
    Batch square[lanes];
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i)
      square[i] = i < rows ? load(from + i * stride + first, columns - first) : Batch(0);
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (first + i < columns) to[(first + i) * step] = square[i];
    }
  }
}

// The reverse. It calls `store_row(row, first column, vector)`.
template <class Store>
__attribute__((flatten)) void store_transposed(const Batch* from, std::int64_t step,
                                               std::int64_t rows, std::int64_t columns,
                                               const Store& store_row) {
  for (std::int64_t first = 0; first < columns; first += lanes) {
    Batch square[lanes];
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = from[least(first + i, columns - 1) * step];
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (i < rows) store_row(i, first, square[i]);
    }
  }
}

// The operand that is broadcast.
struct Scalars {
  const float* data;
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t step;  ///< Along the depth.
  /// Whether it is unlikely to be in the cache. The next rows are then prefetched during the work
  /// on these.
  bool is_far = false;
};

// sums[row][v] = the sum over k of scalars[row][k] * panel[k][v]. The rows are rounded up to a
// multiple of `broadcast_rows`, for which `sums` needs room.
template <class Math, int Vectors>
__attribute__((noinline, flatten)) void multiply_panel(const Scalars& scalars, const Batch* panel,
                                                       std::int64_t depth, Batch* sums) {
  constexpr std::int64_t line = 16;
  const std::int64_t step = scalars.step;
  const std::int64_t ahead = scalars.is_far ? broadcast_rows * scalars.row_stride : 0;
  for (std::int64_t first = 0; first < scalars.rows; first += broadcast_rows) {
    const float* rows[broadcast_rows];
    Batch held[broadcast_rows][Vectors];
#pragma GCC unroll 6
    for (int i = 0; i < broadcast_rows; ++i) {
      rows[i] = scalars.data + least(first + i, scalars.rows - 1) * scalars.row_stride;
      for (Batch& sum : held[i]) sum = Batch(0);
    }
    const Batch* column = panel;
    for (std::int64_t k = 0, at = 0; k < depth;) {
      for (int i = 0; i < broadcast_rows && ahead != 0; ++i)
        __builtin_prefetch(rows[i] + at + ahead, 0, 2);
#pragma GCC unroll 2
      for (const std::int64_t end = least(depth, k + line); k < end;
           ++k, at += step, column += Vectors) {
        for (int i = 0; i < broadcast_rows; ++i) {
          float value = 0;
          memcpy(&value, rows[i] + at, sizeof value);
          for (int v = 0; v < Vectors; ++v)
            held[i][v] = Math::multiply_add(column[v], Batch(value), held[i][v]);
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < broadcast_rows * Vectors; ++i)
      sums[first * Vectors + i] = held[i / Vectors][i % Vectors];
  }
}

// The same for a number of vectors that is known only now.
template <class Math, int Most = panel_vectors>
void multiply_any_panel(std::int64_t vectors, const Scalars& scalars, const Batch* panel,
                        std::int64_t depth, Batch* sums) {
  if constexpr (Most > 1) {
    if (vectors < Most)
      return multiply_any_panel<Math, Most - 1>(vectors, scalars, panel, depth, sums);
  }
  multiply_panel<Math, Most>(scalars, panel, depth, sums);
}

}  // namespace
}  // namespace opweld

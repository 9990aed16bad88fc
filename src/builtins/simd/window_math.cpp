// Only the filters are copied, a panel at a time. They are seldom in the cache, so the next panel
// is prefetched during the work on this one; on small images, loading them would otherwise take
// much of the time.
#include "builtins/conv/window_math.hpp"

#include "device/batch.hpp"

namespace opweld {
namespace {

// With six pixels, the sums and their operands fill the registers.
constexpr int widest = compiled_width == VectorWidth::avx512 ? 4 : 2;
constexpr std::int64_t max_depth = 64 * widest;
constexpr std::int64_t line = 16;  // Floats in a cache line.

// A few pixels go through all its `Parts` while they are in the nearest cache.
template <int Vectors, int Parts>
class Panel {
 public:
  static constexpr std::int64_t width = lanes * Vectors * Parts;

  Panel(const WindowGemm& p, std::int64_t column, std::int64_t first)
      : p_(p), column_(column), first_(first), depth_(least(max_depth, p.taps * p.inputs - first)) {
    for (std::int64_t k = 0; k < depth_; ++k) {
      const float* row = p.filters + (first + k) * p.filter_stride + column;
      for (int v = 0; v < Vectors * Parts; ++v)
        filters_[v / Vectors][k][v % Vectors] = load(row + v * lanes, count(v));
    }
    const bool wraps = column + width >= p.columns;
    const std::int64_t next_first = wraps && !is_last() ? first + depth_ : first;
    next_ = p.filters + next_first * p.filter_stride + (wraps ? 0 : column + width);
    last_line_ =
        wraps && is_last() ? 0 : least(max_depth, p.taps * p.inputs - next_first) * lines - 1;
  }

  void add_to_all() const {
    for (std::int64_t pixel = 0, fetched = 0; pixel < p_.pixels; fetched += depth_ * Parts) {
      const std::int64_t left = p_.pixels - pixel;
      pixel += left % 6 == 0 ? add_parts<6>(pixel, fetched)
               : left >= 5   ? add_parts<5>(pixel, fetched)
                             : add_parts<1>(pixel, fetched);
    }
  }

 private:
  static constexpr std::uint64_t lines = (width + line - 1) / line;

  bool is_last() const { return first_ + depth_ == p_.taps * p_.inputs; }
  std::int64_t count(int v) const { return p_.columns - least(p_.columns, column_ + v * lanes); }

  template <int Pixels>
  int add_parts(std::int64_t pixel, std::uint64_t fetched) const {
    for (int part = 0; part < Parts; ++part, fetched += depth_) {
      if (fetched / Parts <= last_line_) {
        add_to<Pixels, true>(pixel, part, fetched);
      } else {
        add_to<Pixels, false>(pixel, part, fetched);
      }
    }
    return Pixels;
  }

  template <int Pixels, bool Fetches>
  __attribute__((noinline, flatten)) void add_to(std::int64_t pixel, int part,
                                                 std::uint64_t fetched) const {
    const std::int64_t start = pixel * p_.stride + column_ + lanes * Vectors * part;
    const float* earlier = first_ > 0 ? p_.y : p_.residual;
    Batch sums[Pixels][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Pixels * Vectors; ++i) {
      const std::int64_t at = start + i / Vectors * p_.stride + i % Vectors * lanes;
      sums[i / Vectors][i % Vectors] = Batch(0);
      if (i % Vectors * lanes % line != 0) continue;
      __builtin_prefetch(p_.y + at, 1);
      if (earlier != nullptr) __builtin_prefetch(earlier + at);
    }
    std::int64_t tap = first_ / p_.inputs;
    for (std::int64_t k = 0, input = first_ % p_.inputs; k < depth_; ++tap, input = 0) {
      const float* x[Pixels];
      for (int row = 0; row < Pixels; ++row) x[row] = p_.windows[(pixel + row) * p_.taps + tap];
      for (const std::int64_t end = least(depth_, k + p_.inputs - input); k < end; ++k, ++input) {
        if (const std::uint64_t ahead = (fetched + k) / Parts; Fetches && ahead <= last_line_)
          __builtin_prefetch(next_ + ahead / lines * p_.filter_stride + ahead % lines * line, 0, 2);
        for (int row = 0; row < Pixels; ++row) {
          const Batch value(x[row][input]);
          for (int v = 0; v < Vectors; ++v)
            sums[row][v] = xsimd::fma(value, filters_[part][k][v], sums[row][v]);
        }
      }
    }
    Batch results[Pixels][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Pixels * Vectors; ++i)
      results[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors];
    if (Parts > 1 || column_ + width <= p_.columns) {
      finish<Pixels, true>(results, part, start, earlier);
    } else {
      finish<Pixels, false>(results, part, start, earlier);
    }
  }

  template <int Pixels, bool IsWhole>
  __attribute__((noinline, flatten)) void finish(const Batch (*sums)[Vectors], int part,
                                                 std::int64_t start, const float* earlier) const {
    const Batch lowest(p_.rectifies && is_last() ? 0 : -__builtin_inff());
    const float* bias = first_ == 0 ? p_.bias : nullptr;
    const std::int64_t stride = p_.stride;
    float* y = p_.y;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t columns = IsWhole ? lanes : count(part * Vectors + v);
      const Batch shift =
          bias != nullptr ? load(bias + column_ + (part * Vectors + v) * lanes, columns) : Batch(0);
#pragma GCC unroll 6
      for (int row = 0; row < Pixels; ++row) {
        const std::int64_t at = start + row * stride + v * lanes;
        Batch sum = sums[row][v] + shift;
        if (earlier != nullptr) sum += load(earlier + at, columns);
        store(y + at, columns, xsimd::select(sum < lowest, lowest, sum));
      }
    }
  }

  const WindowGemm p_;
  std::int64_t column_;
  std::int64_t first_;
  std::int64_t depth_;
  const float* next_;
  std::uint64_t last_line_;
  Batch filters_[Parts][max_depth][Vectors];
};

template <int Vectors, int Parts>
__attribute__((noinline, flatten)) void multiply_from(const WindowGemm& p, std::int64_t column,
                                                      std::int64_t first) {
  constexpr std::int64_t width = Panel<Vectors, Parts>::width;
  constexpr std::int64_t too_few = Parts > 1 ? width - 1 : Vectors > 1 ? width / 2 : 0;
  for (; p.columns - column > too_few; column += width)
    Panel<Vectors, Parts>(p, column, first).add_to_all();
  if constexpr (Vectors * Parts > 1)
    multiply_from<(Parts > 1 ? Vectors : Vectors / 2), 1>(p, column, first);
}

}  // namespace

template <>
void multiply_windows<compiled_width>(const WindowGemm& gemm) {
  // Panels side by side lie in the same pages.
  for (std::int64_t first = 0; first < gemm.taps * gemm.inputs; first += max_depth)
    multiply_from<widest, window_columns / lanes / widest>(gemm, 0, first);
}

}  // namespace opweld

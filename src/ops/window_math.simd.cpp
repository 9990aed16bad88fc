// Only the filters are copied, a panel at a time. They come from far away, so the next panel is
// fetched during the work on this one; on small images it would otherwise take much of the time.
#include "ops/window_math.hpp"

#include "device/batch.hpp"

namespace opweld {
namespace {

// With six pixels, the sums and their operands fill the registers.
constexpr int widest = compiled_width == VectorWidth::avx512 ? 4 : 2;
constexpr std::int64_t max_depth = 256;
constexpr std::int64_t line = 16;  // Floats in a cache line.

// Not std::min, of which the linker might keep another width's copy.
std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

template <int Vectors>
class Panel {
 public:
  static constexpr std::int64_t width = Vectors * lanes;

  Panel(const WindowProduct& p, std::int64_t column, std::int64_t first)
      : p_(p), column_(column), first_(first), depth_(least(max_depth, p.taps * p.inputs - first)) {
    for (std::int64_t k = 0; k < depth_; ++k) {
      for (int v = 0; v < Vectors; ++v)
        filters_[k][v] = load(p.filters + (first + k) * p.stride + column + v * lanes, count(v));
    }
    const bool is_end = is_last() && column + width >= p.columns;
    next_ = is_end      ? p.filters
            : is_last() ? p.filters + column + width
                        : p.filters + (first + depth_) * p.stride + column;
    last_line_ =
        is_end ? 0
               : least(max_depth, p.taps * p.inputs - (is_last() ? 0 : first + depth_)) * lines - 1;
  }

  void add_to_all() const {
    for (std::int64_t pixel = 0, fetched = 0; pixel < p_.pixels; fetched += depth_) {
      const std::int64_t left = p_.pixels - pixel;
      pixel += left % 6 == 0 ? add_to<6>(pixel, fetched)
               : left >= 5   ? add_to<5>(pixel, fetched)
                             : add_to<1>(pixel, fetched);
    }
  }

 private:
  static constexpr std::uint64_t lines = (width + line - 1) / line;

  bool is_last() const { return first_ + depth_ == p_.taps * p_.inputs; }
  std::int64_t count(int v) const { return p_.columns - least(p_.columns, column_ + v * lanes); }

  template <int Pixels>
  __attribute__((noinline, flatten)) int add_to(std::int64_t pixel, std::uint64_t fetched) const {
    const std::int64_t start = pixel * p_.stride + column_;
    const float* earlier = first_ > 0 ? p_.y : p_.residual;
    Batch sums[Pixels][Vectors];
    for (int i = 0; i < Pixels * Vectors; ++i) {
      const std::int64_t at = start + i / Vectors * p_.stride + i % Vectors * lanes;
      sums[i / Vectors][i % Vectors] = Batch(0);
      __builtin_prefetch(p_.y + at, 1);
      if (earlier != nullptr) __builtin_prefetch(earlier + at);
    }
    std::int64_t tap = first_ / p_.inputs;
    for (std::int64_t k = 0, input = first_ % p_.inputs; k < depth_; ++tap, input = 0) {
      const float* x[Pixels];
      for (int row = 0; row < Pixels; ++row) x[row] = p_.windows[(pixel + row) * p_.taps + tap];
      for (const std::int64_t end = least(depth_, k + p_.inputs - input); k < end; ++k, ++input) {
        if (const std::uint64_t ahead = fetched + k; ahead <= last_line_)
          __builtin_prefetch(next_ + ahead / lines * p_.stride + ahead % lines * line, 0, 2);
        for (int row = 0; row < Pixels; ++row) {
          const Batch value(x[row][input]);
          for (int v = 0; v < Vectors; ++v)
            sums[row][v] = xsimd::fma(value, filters_[k][v], sums[row][v]);
        }
      }
    }
    Batch results[Pixels][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Pixels * Vectors; ++i)
      results[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors];
    finish(results, Pixels, start, earlier);
    return Pixels;
  }

  __attribute__((noinline, flatten)) void finish(const Batch (*sums)[Vectors], int pixels,
                                                 std::int64_t start, const float* earlier) const {
    const bool rectifies = p_.rectifies && is_last();
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t columns = count(v);
      const Batch bias = p_.bias != nullptr && first_ == 0
                             ? load(p_.bias + column_ + v * lanes, columns)
                             : Batch(0);
      for (int row = 0; row < pixels; ++row) {
        const std::int64_t at = start + row * p_.stride + v * lanes;
        Batch sum = sums[row][v] + bias;
        if (earlier != nullptr) sum += load(earlier + at, columns);
        store(p_.y + at, columns, rectifies ? xsimd::select(sum < Batch(0), Batch(0), sum) : sum);
      }
    }
  }

  const WindowProduct p_;
  std::int64_t column_;
  std::int64_t first_;
  std::int64_t depth_;
  const float* next_;
  std::uint64_t last_line_;
  Batch filters_[max_depth][Vectors];
};

template <int Vectors>
__attribute__((noinline, flatten)) void multiply_from(const WindowProduct& p, std::int64_t column) {
  constexpr std::int64_t width = Panel<Vectors>::width;
  for (; p.columns - column > (Vectors > 1 ? width / 2 : 0); column += width) {
    for (std::int64_t first = 0; first < p.taps * p.inputs; first += max_depth)
      Panel<Vectors>(p, column, first).add_to_all();
  }
  if constexpr (Vectors > 1) multiply_from<Vectors / 2>(p, column);
}

}  // namespace

template <>
void multiply_windows<compiled_width>(const WindowProduct& product) {
  multiply_from<widest>(product, 0);
}

}  // namespace opweld

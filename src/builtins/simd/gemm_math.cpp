// The rows of `a` become panels, so `b`, which is usually a weight, is read once and where it lies.
// Rows that would leave most of a vector empty are multiplied along the depth instead.
#include "builtins/gemm/gemm_math.hpp"

#include "builtins/simd/panels.hpp"

namespace opweld {
namespace {

// Integers travel in batches of floats, which only these functions look into.
using Words = std::uint32_t __attribute__((vector_size(sizeof(Batch))));

Words as_words(const Batch& batch) { return __builtin_bit_cast(Words, batch.data); }
Batch as_batch(Words words) { return __builtin_bit_cast(Batch::register_type, words); }

struct PairMath {
  static Batch add(const Batch& a, const Batch& b) { return as_batch(as_words(a) + as_words(b)); }

  static Batch multiply_add(const Batch& a, const Batch& b, const Batch& sum) {
#ifdef __AVX2__
    Batch::register_type products;
    asm("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a.data), "v"(b.data));
    return add(products, sum);
#else
    const auto widened = [](Words halves) { return (halves ^ 0x8000U) - 0x8000U; };
    return as_batch(as_words(sum) +
                    widened(as_words(a) & 0xffffU) * widened(as_words(b) & 0xffffU) +
                    widened(as_words(a) >> 16U) * widened(as_words(b) >> 16U));
#endif
  }
};

#ifdef __AVX512F__
// As assembly, so that the compiler uses the extension nowhere else.
struct QuadMath : PairMath {
  static Batch multiply_add(const Batch& a, const Batch& b, Batch sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
    return sum;
  }
};
#endif

// A part of a GEMM.
struct Part {
  const float* a;
  const float* b;
  float* c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

// These rows and columns have as many sums as a vector has lanes.
constexpr int dot_columns = 4;
constexpr int dot_rows = lanes / dot_columns;
// Their transposed sums stay in the nearest cache.
constexpr std::int64_t block_columns = 48;

template <class Math>
class Multiplier {
 public:
  Multiplier(const RowProduct& gemm, RowProduct::Scratch& scratch)
      : p_(gemm), panels_(reinterpret_cast<Batch*>(scratch.words)) {}

  void run() const {
    const Part whole{static_cast<const float*>(p_.a),
                     static_cast<const float*>(p_.b),
                     static_cast<float*>(p_.c),
                     p_.rows,
                     p_.columns,
                     p_.depth};
    // Each sum along the depth ends with a sum across lanes, for which a short depth does not pay.
    const std::int64_t most_odd = p_.depth >= 16 * lanes ? lanes / 2 : dot_rows;
    const std::int64_t rest = p_.rows % lanes <= most_odd ? p_.rows % lanes : 0;
    const std::int64_t odd = p_.columns <= dot_columns ? p_.rows : rest;
    const std::int64_t even = p_.rows - odd;
    if (even == 0) return add_dots(whole);
    const std::int64_t rows = even_share(even, RowProduct::most_rows);
    const std::int64_t depth = even_share(p_.depth, RowProduct::most_depth);
    for (std::int64_t row = 0; row < even; row += rows) {
      for (std::int64_t k = 0; k < p_.depth; k += depth) {
        add_block({whole.a + row * p_.a_stride + k, whole.b + k, whole.c + row * p_.c_stride,
                   least(rows, even - row), p_.columns, least(depth, p_.depth - k)},
                  row + rows < even ? 0 : odd);
      }
    }
  }

 private:
  // The size, in whole vectors, of the fewest equal parts that are no larger than `most`.
  static std::int64_t even_share(std::int64_t count, std::int64_t most) {
    const std::int64_t parts = count > most ? (count + most - 1) / most : 1;
    return ((count + parts - 1) / parts + lanes - 1) / lanes * lanes;
  }

  // Calls `visit(first vector, vectors)` for panels of nearly equal width.
  template <class Visit>
  static void for_each_panel(std::int64_t rows, const Visit& visit) {
    const std::int64_t all = (rows + lanes - 1) / lanes;
    const std::int64_t count = (all + panel_vectors - 1) / panel_vectors;
    for (std::int64_t i = 0; i < count; ++i)
      visit(all * i / count, all * (i + 1) / count - all * i / count);
  }

  // The `odd` rows after the block are done while b is in the cache.
  void add_block(const Part& block, std::int64_t odd) const {
    for_each_panel(block.rows, [&](std::int64_t first, std::int64_t vectors) {
      for (std::int64_t v = 0, row = first * lanes; v < vectors; ++v, row += lanes)
        load_transposed(panels_ + first * block.depth + v, vectors, block.a + row * p_.a_stride,
                        p_.a_stride, block.rows - row, block.depth);
    });
    for (std::int64_t column = 0; column < block.columns; column += block_columns) {
      const Part part{block.a,
                      block.b + column * p_.b_stride,
                      block.c + column,
                      block.rows,
                      least(block_columns, block.columns - column),
                      block.depth};
      for_each_panel(part.rows, [&](std::int64_t first, std::int64_t vectors) {
        add_panel(part, first, vectors);
      });
      add_dots({part.a + part.rows * p_.a_stride, part.b, part.c + part.rows * p_.c_stride, odd,
                part.columns, part.depth});
    }
  }

  void add_panel(const Part& part, std::int64_t first, std::int64_t vectors) const {
    Batch sums[block_columns * panel_vectors];
    multiply_any_panel<Math>(vectors, {part.b, part.columns, p_.b_stride, 1, first == 0},
                             panels_ + first * part.depth, part.depth, sums);
    for (std::int64_t v = 0, row = first * lanes; v < vectors; ++v, row += lanes) {
      store_transposed(sums + v, vectors, part.rows - row, part.columns,
                       [c = part.c + row * p_.c_stride, stride = p_.c_stride,
                        columns = part.columns](int i, std::int64_t column, const Batch& sum) {
                         add_to(c + i * stride + column, columns - column, sum);
                         __builtin_prefetch(c + i * stride + column + block_columns, 1, 2);
                       });
    }
  }

  static void add_to(float* c, std::int64_t count, const Batch& sums) {
    store(c, count, Math::add(load(c, count), sums));
  }

  __attribute__((noinline, flatten)) void add_dots(const Part& part) const {
    for (std::int64_t column = 0; column < part.columns; column += dot_columns) {
      for (std::int64_t row = 0; row < part.rows; row += dot_rows) {
        float totals[lanes];
        dots(part, row, column).store_unaligned(totals);
        const std::int64_t count = least(dot_columns, part.columns - column);
        for (std::int64_t i = 0; i < least(dot_rows, part.rows - row); ++i)
          add_to(part.c + (row + i) * p_.c_stride + column, count,
                 load(totals + i * dot_columns, count));
      }
    }
  }

  // A lane for each row and column from these.
  Batch dots(const Part& part, std::int64_t row, std::int64_t column) const {
    const float* a[dot_rows];
    const float* b[dot_columns];
    for (int i = 0; i < dot_rows; ++i) a[i] = part.a + least(row + i, part.rows - 1) * p_.a_stride;
    for (int i = 0; i < dot_columns; ++i)
      b[i] = part.b + least(column + i, part.columns - 1) * p_.b_stride;
    Batch sums[lanes];
    for (Batch& sum : sums) sum = Batch(0);
    const auto add_products = [&](std::int64_t k, std::int64_t count) {
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i)
        sums[i] = Math::multiply_add(load(a[i / dot_columns] + k, count),
                                     load(b[i % dot_columns] + k, count), sums[i]);
    };
    std::int64_t k = 0;
    for (const std::int64_t ahead = (p_.b_stride < 512 ? 4 : 1) * dot_columns * p_.b_stride;
         k + lanes <= part.depth; k += lanes) {
      for (const float* own : b) __builtin_prefetch(own + k + ahead, 0, 2);
      add_products(k, lanes);
    }
    if (k < part.depth) add_products(k, part.depth - k);
#pragma GCC unroll 4
    for (int count = lanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i)
        sums[i] = Math::add(every_other<0>(sums[2 * i], sums[2 * i + 1]),
                            every_other<1>(sums[2 * i], sums[2 * i + 1]));
    }
    return sums[0];
  }

  const RowProduct p_;
  Batch* panels_;
};

}  // namespace

template <>
void multiply_rows<compiled_width>(const RowProduct& gemm, RowProduct::Scratch& scratch) {
  if (gemm.words == RowProduct::Words::floats) return Multiplier<FloatMath>(gemm, scratch).run();
#ifdef __AVX512F__
  if (gemm.words == RowProduct::Words::quads) return Multiplier<QuadMath>(gemm, scratch).run();
#endif
  Multiplier<PairMath>(gemm, scratch).run();
}

}  // namespace opweld

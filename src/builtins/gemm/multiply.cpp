#include "builtins/gemm/multiply.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "builtins/conv/window_math.hpp"
#include "builtins/gemm/gemm_math.hpp"
#include "codegen/cpu/loops.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"

namespace opweld {
namespace {

void add_row_product(const RowProduct& product) {
  thread_local const auto scratch = std::make_unique_for_overwrite<RowProduct::Scratch>();
  static const auto add = for_this_cpu([]<VectorWidth Width>() { return &multiply_rows<Width>; });
  add(product, *scratch);
}

// A row of `a` is a window of one tap.
void multiply_as_windows(const Gemm& gemm, const Floats& a, const Floats& b, const Floats& c) {
  thread_local std::vector<const float*> rows;
  rows.resize(gemm.rows);
  for (std::int64_t i = 0; i < gemm.rows; ++i) rows[i] = a.data + i * a.stride;
  for_this_cpu([]<VectorWidth Width>() { return &multiply_windows<Width>; })(
      {rows.data(), gemm.rows, 1, gemm.depth, b.data, gemm.columns, nullptr,
       gemm.adds ? c.data : nullptr, c.data, c.stride, false, b.stride});
}

void run_binary(Loop loop, void* result, const void* a, const void* b, std::int64_t count) {
  loop(result, std::array{a, b}.data(), count);
}

// The rows of a matrix as i16, each padded to whole words.
const std::int16_t* as_pairs(const std::int8_t* matrix, std::int64_t rows, std::int64_t depth,
                             std::vector<std::int16_t>& scratch) {
  scratch.assign(rows * round_up(depth, 2), 0);
  for (std::int64_t i = 0; i < rows; ++i) {
    const void* row = matrix + i * depth;
    find_cast_loop(i16, i8)(&scratch[i * round_up(depth, 2)], &row, depth);
  }
  return scratch.data();
}

// These many columns of b are gone through twice, and so should stay in the cache.
constexpr std::int64_t cached_columns = 384;

void multiply_pairs(const Gemm& gemm, const std::int8_t* a, const std::int8_t* b, std::int32_t* c,
                    std::int64_t stride) {
  thread_local std::array<std::vector<std::int16_t>, 2> scratch;
  const std::int64_t words = ceil_divide(gemm.depth, 2);
  const std::int16_t* left = as_pairs(a, gemm.rows, gemm.depth, scratch[0]);
  for (std::int64_t i = 0; i < gemm.rows; ++i) std::fill_n(c + i * stride, gemm.columns, 0);
  for (std::int64_t first = 0; first < gemm.columns; first += cached_columns) {
    const std::int64_t columns = std::min(cached_columns, gemm.columns - first);
    add_row_product({RowProduct::Words::pairs, gemm.rows, columns, words, left, words,
                     as_pairs(b + first * gemm.depth, columns, gemm.depth, scratch[1]), words,
                     c + first, stride});
  }
}

// The instruction wants `a` unsigned, so 128 is added to it. Each column starts at minus what that
// adds to it.
void multiply_quads(const Gemm& gemm, const std::int8_t* a, const std::int8_t* b, std::int32_t* c,
                    std::int64_t stride) {
  static const Loop add = find_loop(Opcode::add, u8);
  thread_local std::vector<std::uint8_t> shift;
  thread_local std::vector<std::uint8_t> shifted;
  shift.resize(std::max(std::ssize(shift), gemm.depth), 128);
  shifted.resize(std::max(std::ssize(shifted), gemm.rows * gemm.depth));
  for (std::int64_t at = 0; at < gemm.rows * gemm.depth; at += gemm.depth)
    run_binary(add, &shifted[at], a + at, shift.data(), gemm.depth);
  const std::int64_t words = gemm.depth / 4;
  for (std::int64_t first = 0; first < gemm.columns; first += cached_columns) {
    const std::int64_t columns = std::min(cached_columns, gemm.columns - first);
    const auto add_rows = [&](const std::uint8_t* rows, std::int64_t count, void* sums) {
      add_row_product({RowProduct::Words::quads, count, columns, words, rows, words,
                       b + first * gemm.depth, words, sums, stride});
    };
    std::array<std::uint32_t, cached_columns> starts{};
    add_rows(shift.data(), 1, starts.data());
    std::ranges::transform(starts, starts.begin(), std::negate<>());
    for (std::int64_t i = 0; i < gemm.rows; ++i)
      std::memcpy(c + i * stride + first, starts.data(), columns * sizeof *c);
    add_rows(shifted.data(), gemm.rows, c + first);
  }
}

}  // namespace

void multiply(const Gemm& gemm, const Floats& a, const Floats& b, const Floats& c) {
  if (!gemm.b_is_transposed) return multiply_as_windows(gemm, a, b, c);
  for (std::int64_t i = 0; i < gemm.rows && !gemm.adds; ++i)
    std::fill_n(c.data + i * c.stride, gemm.columns, 0);
  add_row_product({RowProduct::Words::floats, gemm.rows, gemm.columns, gemm.depth, a.data, a.stride,
                   b.data, b.stride, c.data, c.stride});
}

void multiply_plainly(const Gemm& gemm, const Floats& a, const Floats& b, const Floats& c) {
  const std::int64_t column_step = gemm.b_is_transposed ? b.stride : 1;
  const std::int64_t depth_step = gemm.b_is_transposed ? 1 : b.stride;
  for (std::int64_t row = 0; row < gemm.rows; ++row) {
    check_interruption();
    for (std::int64_t column = 0; column < gemm.columns; ++column) {
      float& result = c.data[row * c.stride + column];
      double sum = gemm.adds ? result : 0;
      for (std::int64_t k = 0; k < gemm.depth; ++k)
        sum += double{a.data[row * a.stride + k]} * b.data[column * column_step + k * depth_step];
      result = static_cast<float>(sum);
    }
  }
}

void multiply_integers(const Gemm& gemm, const std::int8_t* a, const std::int8_t* b,
                       std::int32_t* c, std::int64_t stride) {
  const auto multiply_words =
      multiplies_bytes() && gemm.depth % 4 == 0 ? multiply_quads : multiply_pairs;
  multiply_words(gemm, a, b, c, stride);
}

}  // namespace opweld

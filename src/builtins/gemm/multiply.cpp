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

void multiply_pairs(const Gemm& gemm, const std::int8_t* a, const std::int8_t* b, std::int32_t* c,
                    std::int64_t stride) {
  constexpr std::int64_t cached_columns = 192;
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

// The instruction wants `a` unsigned, so this is added to each of its elements.
const std::uint8_t* byte_shifts(std::int64_t depth) {
  thread_local std::vector<std::uint8_t> shifts;
  shifts.resize(std::max(std::ssize(shifts), depth), 128);
  return shifts.data();
}

void add_quads(const Gemm& gemm, const std::uint8_t* a, const std::int8_t* b, void* c,
               std::int64_t stride) {
  const std::int64_t words = gemm.depth / 4;
  add_row_product(
      {RowProduct::Words::quads, gemm.rows, gemm.columns, words, a, words, b, words, c, stride});
}

// Each column starts at minus what the shifts add to it.
void find_starts(const std::int8_t* b, std::int64_t columns, std::int64_t depth,
                 std::vector<std::uint32_t>& starts) {
  starts.assign(columns, 0);
  add_quads({1, columns, depth}, byte_shifts(depth), b, starts.data(), columns);
  std::ranges::transform(starts, starts.begin(), std::negate<>());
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

void IntegerMultiplier::multiply(const Gemm& gemm, const std::int8_t* a, const View& weight,
                                 std::int64_t first, std::int32_t* c, std::int64_t stride) {
  const std::int8_t* b = weight.as<std::int8_t>() + first * gemm.depth;
  if (!multiplies_bytes() || gemm.depth % 4 != 0) return multiply_pairs(gemm, a, b, c, stride);

  thread_local std::vector<std::uint32_t> own_starts;
  if (is_constant_) {
    std::call_once(has_starts_, [&] {
      find_starts(weight.as<std::int8_t>(), weight.dim(0), gemm.depth, starts_);
    });
  } else {
    find_starts(b, gemm.columns, gemm.depth, own_starts);
  }
  static const Loop add = find_loop(Opcode::add, u8);
  thread_local std::vector<std::uint8_t> shifted;
  shifted.resize(std::max(std::ssize(shifted), gemm.rows * gemm.depth));
  for (std::int64_t i = 0; i < gemm.rows; ++i) {
    add(&shifted[i * gemm.depth],
        std::array<const void*, 2>{a + i * gemm.depth, byte_shifts(gemm.depth)}.data(), gemm.depth);
    std::memcpy(c + i * stride, is_constant_ ? &starts_[first] : own_starts.data(),
                gemm.columns * sizeof *c);
  }
  add_quads(gemm, shifted.data(), b, c, stride);
}

}  // namespace opweld

#include <array>
#include <cstring>

#include "codegen/scalar_node.hpp"
#include "core/text.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

void copy_numbers(void* result, const void* const* operands, std::int64_t count) {
  require_numbers(static_cast<const float*>(operands[0]), count);
  std::memmove(result, operands[0], count * sizeof(float));
}

void copy_unless_too_large(void* result, const void* const* operands, std::int64_t count) {
  static const auto has_overflow =
      for_this_cpu([]<VectorWidth Width>() { return &any_overflow<Width>; });
  const auto* values = static_cast<const float*>(operands[0]);
  if (has_overflow(values, count, *static_cast<const float*>(operands[1])))
    throw Error(overflow_refusal);
  std::memmove(result, values, count * sizeof(float));
}

}  // namespace

void require_numbers(const float* values, std::int64_t count) {
  static const auto has_nan = for_this_cpu([]<VectorWidth Width>() { return &any_nan<Width>; });
  if (has_nan(values, count)) throw Error(nan_refusal);
}

void fill_with_first(void* elements, DType dtype, std::int64_t count) {
  static const auto fill = for_this_cpu([]<VectorWidth Width>() { return &fill_words<Width>; });
  const std::int64_t size = size_of(dtype);
  std::uint64_t word = 0;
  std::memcpy(&word, elements, sizeof word);
  for (std::int64_t bits = 8 * size; bits < 64; bits *= 2)
    word = (word & ((1ULL << bits) - 1)) | word << bits;
  fill(elements, word, count * size);
}

Loop find_loop(Opcode opcode, DType dtype) {
  if (opcode == Opcode::refuse_nan && dtype == f32) return copy_numbers;
  if (opcode == Opcode::refuse_overflow && dtype == f32) return copy_unless_too_large;
  const Loop found =
      for_this_cpu([&]<VectorWidth Width>() { return find_vector_loop<Width>(opcode, dtype); });
  if (found == nullptr) fail("a formula has no primitive {} for {}", facts_of(opcode).name, dtype);
  return found;
}

Loop find_cast_loop(DType to, DType from) {
  constexpr std::size_t dtype_count = std::tuple_size_v<ElementTypes>;
  static const auto table = [] {
    std::array<std::array<Loop, dtype_count>, dtype_count> loops{};
    for (std::size_t i = 0; i < dtype_count * dtype_count; ++i) {
      loops[i / dtype_count][i % dtype_count] = for_this_cpu([&]<VectorWidth Width>() {
        return find_vector_cast<Width>(static_cast<DType>(i / dtype_count),
                                       static_cast<DType>(i % dtype_count));
      });
    }
    return loops;
  }();
  return table[static_cast<std::size_t>(to)][static_cast<std::size_t>(from)];
}

}  // namespace opweld

#include <cstring>

#include "codegen/cpu/loop_table.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

void copy_numbers(void* result, const void* const* operands, std::int64_t count) {
  require_numbers(static_cast<const float*>(operands[0]), count);
  std::memmove(result, operands[0], count * sizeof(float));
}

}  // namespace

void require_numbers(const float* values, std::int64_t count) {
  static const auto has_nan = for_this_cpu([]<VectorWidth Width>() { return &any_nan<Width>; });
  if (has_nan(values, count)) throw Error(nan_refusal);
}

Loop find_loop(Opcode opcode, DType dtype) {
  if (opcode == Opcode::refuse_nan && dtype == f32) return copy_numbers;
  const Loop found = with_type(dtype, [&]<class T>(T) -> Loop {
    if constexpr (std::is_same_v<T, float>) {
      return for_this_cpu([&]<VectorWidth Width>() { return find_f32_loop<Width>(opcode); });
    } else if constexpr (std::is_arithmetic_v<T>) {
      return find_plain_loop<T>(opcode);
    } else {
      return nullptr;
    }
  });
  if (found == nullptr) fail("a formula has no primitive {} for {}", facts_of(opcode).name, dtype);
  return found;
}

Loop find_cast_loop(DType to, DType from) {
  static const auto find = for_this_cpu(
      []<VectorWidth Width>() -> Loop (*)(DType, DType) { return &find_f32_cast<Width>; });
  return find(to, from);
}

}  // namespace opweld

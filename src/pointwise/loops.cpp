#include "core/text.hpp"
#include "pointwise/loop_table.hpp"

namespace opweld {

Loop find_loop(std::string_view name, DType dtype) {
  const std::string text(name);
  const Loop found = with_type(dtype, [&]<class T>(T) -> Loop {
    if constexpr (std::is_same_v<T, float>) {
      return for_this_cpu([&]<VectorWidth Width>() { return find_f32_loop<Width>(text.c_str()); });
    } else if constexpr (std::is_arithmetic_v<T>) {
      return find_plain_loop<T>(text.c_str());
    } else {
      return nullptr;
    }
  });
  if (found == nullptr) fail("a formula has no primitive {} for {}", name, dtype);
  return found;
}

Loop find_cast_loop(DType to, DType from) {
  static const auto find = for_this_cpu(
      []<VectorWidth Width>() -> Loop (*)(DType, DType) { return &find_f32_cast<Width>; });
  return find(to, from);
}

}  // namespace opweld

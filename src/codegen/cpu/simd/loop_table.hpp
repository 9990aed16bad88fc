// Finds the plain loop of a primitive. Everything here has internal linkage, because files built
// for different instruction sets include it.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>

#include "codegen/cpu/loops.hpp"

// Compilers do not vectorise loops over bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;

// Outside opweld, whose own `exp` and the like take Scalars.
namespace {
#include "codegen/primitives.cuh"
}  // namespace

namespace opweld {
namespace {

template <auto Function, class Result, class... Operands, std::size_t... Index>
void run_loop(Result (*)(Operands...), std::index_sequence<Index...>, void* result,
              const void* const* operands, std::int64_t count) {
  // Copies, so that the compiler knows that the loop does not change the pointers.
  const void* const arrays[] = {operands[Index]...};
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<Stored<Result>*>(result)[i] =
        Function(static_cast<const Stored<Operands>*>(arrays[Index])[i]...);
  }
}

template <auto Function, std::size_t Arity>
void loop(void* result, const void* const* operands, std::int64_t count) {
  run_loop<Function>(Function, std::make_index_sequence<Arity>(), result, operands, count);
}

// The sets of types that the table of primitives names.
template <class T>
struct IsAmong {
  static constexpr bool all = true;
  static constexpr bool numbers = !std::is_same_v<T, bool>;
  static constexpr bool floats = std::is_floating_point_v<T>;
  static constexpr bool bits = std::is_integral_v<T>;
  static constexpr bool integers = bits && numbers;
};

template <class T>
Loop find_plain_loop(Opcode opcode) {
#define OPWELD_ROW(name, arity, types, ...)                             \
  if constexpr (IsAmong<T>::types) {                                    \
    if (opcode == Opcode::name) return loop<primitive::name<T>, arity>; \
  }
  OPWELD_PRIMITIVES(OPWELD_ROW)
#undef OPWELD_ROW
  return nullptr;
}

}  // namespace
}  // namespace opweld

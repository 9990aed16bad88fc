// Finds the plain loop of a primitive. Everything here has internal linkage, because files built
// for different instruction sets include it.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>

#include "codegen/cpu/loops.hpp"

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
    static_cast<Result*>(result)[i] = Function(static_cast<const Operands*>(arrays[Index])[i]...);
  }
}

template <auto Function, std::size_t Arity>
void loop(void* result, const void* const* operands, std::int64_t count) {
  run_loop<Function>(Function, std::make_index_sequence<Arity>(), result, operands, count);
}

#define OPWELD_LOOP(function, arity) \
  if (strcmp(name, #function) == 0) return loop<primitive::function<T>, arity>

template <class T>
Loop find_plain_loop(const char* name) {
  OPWELD_LOOP(add, 2);
  OPWELD_LOOP(multiply, 2);
  OPWELD_LOOP(equal, 2);
  OPWELD_LOOP(not_equal, 2);
  OPWELD_LOOP(less, 2);
  OPWELD_LOOP(less_equal, 2);
  OPWELD_LOOP(minimum, 2);
  OPWELD_LOOP(maximum, 2);
  OPWELD_LOOP(where, 3);
  if constexpr (!std::is_same_v<T, bool>) {
    OPWELD_LOOP(subtract, 2);
    OPWELD_LOOP(negate, 1);
    OPWELD_LOOP(absolute, 1);
    OPWELD_LOOP(floor_remainder, 2);
    OPWELD_LOOP(floor_quotient, 2);
    OPWELD_LOOP(power, 2);
  }
  if constexpr (std::is_integral_v<T>) {
    OPWELD_LOOP(bit_and, 2);
    OPWELD_LOOP(bit_or, 2);
    OPWELD_LOOP(bit_xor, 2);
  }
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    OPWELD_LOOP(shift_left, 2);
    OPWELD_LOOP(shift_right, 2);
  }
  if constexpr (std::is_floating_point_v<T>) {
    OPWELD_LOOP(divide, 2);
    OPWELD_LOOP(round_down, 1);
    OPWELD_LOOP(round_up, 1);
    OPWELD_LOOP(exponential, 1);
    OPWELD_LOOP(logarithm, 1);
    OPWELD_LOOP(hyperbolic_tangent, 1);
    OPWELD_LOOP(error_function, 1);
    OPWELD_LOOP(square_root, 1);
    OPWELD_LOOP(sine, 1);
    OPWELD_LOOP(cosine, 1);
    OPWELD_LOOP(sigmoid, 1);
  }
  return nullptr;
}

#undef OPWELD_LOOP

}  // namespace
}  // namespace opweld

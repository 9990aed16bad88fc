// Each primitive as a loop over arrays, for the CPU.
#pragma once

#include <cstdint>
#include <string_view>

#include "device/cpu.hpp"
#include "operator/opcode.hpp"
#include "opweld/dtype.hpp"

namespace opweld {

/// The result may be one of the operands.
using Loop = void (*)(void* result, const void* const* operands, std::int64_t count);

/// The loop for a primitive whose last operand has type `dtype`. Throws if there is none.
Loop find_loop(Opcode opcode, DType dtype);

/// A vectorised conversion between f32 and a narrower type; null if there is none.
Loop find_cast_loop(DType to, DType from);

/// Throws if any of the values, which are about to be quantised, is NaN.
void require_numbers(const float* values, std::int64_t count);

template <VectorWidth Width>
bool any_nan(const float* values, std::int64_t count);

/// The f32 loops, compiled once for each width; null if there is none.
template <VectorWidth Width>
Loop find_f32_loop(Opcode opcode);
template <VectorWidth Width>
Loop find_f32_cast(DType to, DType from);

}  // namespace opweld

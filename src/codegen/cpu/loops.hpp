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

/// A vectorised conversion between common types; null if there is none.
Loop find_cast_loop(DType to, DType from);

/// Repeats the first of `count` elements, which have room up to a multiple of 64 bytes.
void fill_with_first(void* elements, DType dtype, std::int64_t count);

/// Throws if any of the values, which are about to be quantised, is NaN.
void require_numbers(const float* values, std::int64_t count);

template <VectorWidth Width>
bool any_nan(const float* values, std::int64_t count);

/// Whether a finite one has a magnitude of `limit` or more.
template <VectorWidth Width>
bool any_overflow(const float* values, std::int64_t count, float limit);

/// It may write up to the next multiple of 64 bytes.
template <VectorWidth Width>
void fill_words(void* to, std::uint64_t word, std::int64_t bytes);

/// The loops, compiled once for each width; null if there is none.
template <VectorWidth Width>
Loop find_vector_loop(Opcode opcode, DType dtype);
template <VectorWidth Width>
Loop find_vector_cast(DType to, DType from);

}  // namespace opweld

// An engine with a lower precision refuses a finite value that would be stored as an infinity.
// `Request::refuses_overflow` asks for that. A tactic whose kernels see to it says so in
// `ResolvedTactic::checks_overflow`, and any other has its results scanned.
#pragma once

#include <cmath>

#include "opweld/dtype.hpp"

namespace opweld {

inline constexpr const char* overflow_refusal = "a value is too large for 16 bits";

/// The least magnitude that rounds to an infinity: halfway from the largest number to the next
/// power of two.
constexpr double overflow_limit(DType dtype) {
  switch (dtype) {
    case f16: return 0x1.ffep15;
    case bf16: return 0x1.ffp127;
    case f32: return 0x1.ffffffp127;
    case f64: return HUGE_VAL;
    default: return 0;
  }
}

}  // namespace opweld

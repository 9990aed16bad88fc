// Choosing among the copies of a `simd` folder's code, which is compiled once for each width.
#pragma once

namespace opweld {

enum class VectorWidth { baseline, avx2, avx512 };

/// The widest vector code that this processor runs.
VectorWidth vector_width();

/// Calls `body.operator()<Width>()` with that width.
template <class Body>
auto for_this_cpu(const Body& body) {
#ifdef __x86_64__
  if (vector_width() == VectorWidth::avx512) return body.template operator()<VectorWidth::avx512>();
  if (vector_width() == VectorWidth::avx2) return body.template operator()<VectorWidth::avx2>();
#endif
  return body.template operator()<VectorWidth::baseline>();
}

}  // namespace opweld

// Products of matrices on the CPU, each on the calling thread alone.
#pragma once

#include "builtins/floats.hpp"

namespace opweld {

struct Gemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool b_is_transposed;  ///< Whether b is stored as [columns, depth].
  bool adds = false;     ///< Whether the product is added to c, or replaces it.
};

/// c = a @ b.
void multiply(const Gemm& gemm, const Floats& a, const Floats& b, const Floats& c);

/// The same with no vectors, and with sums in f64.
void multiply_plainly(const Gemm& gemm, const Floats& a, const Floats& b, const Floats& c);

using Multiply = decltype(&multiply);

/// c = a @ b^T exactly. `a` and `b` are dense, and the rows of c are `stride` apart.
void multiply_integers(const Gemm& gemm, const std::int8_t* a, const std::int8_t* b,
                       std::int32_t* c, std::int64_t stride);

}  // namespace opweld

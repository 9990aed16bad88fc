// Products of matrices on the CPU, each on the calling thread alone.
#pragma once

#include <mutex>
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

/// Exact products of dense matrices of i8 with the transpose of one weight, or of a part of it.
class IntegerMultiplier {
 public:
  /// What is found out about a constant weight is kept.
  explicit IntegerMultiplier(bool is_constant) : is_constant_(is_constant) {}

  /// The columns are the weight's rows from `first`. The rows of c are `stride` apart.
  void multiply(const Gemm& gemm, const std::int8_t* a, const View& weight, std::int64_t first,
                std::int32_t* c, std::int64_t stride);

 private:
  bool is_constant_;
  std::once_flag has_starts_;
  std::vector<std::uint32_t> starts_;
};

}  // namespace opweld

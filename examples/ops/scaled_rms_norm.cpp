// A row-wise operator: a formula that also reduces along the last axis.
#include <opweld/formula.hpp>

#include "operators.hpp"

using namespace opweld;

void declare_scaled_rms_norm(PackBuilder& pack) {
  rowwise(pack.op("scaled_rms_norm").input("x", {f32, f16}).input("weight", {f32, f16}),
          [](const Scalar& x, const Scalar& weight) {
            return x * rsqrt(row_mean(x * x) + 1e-6) * (1 + weight);
          });
}

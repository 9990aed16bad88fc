// A pointwise operator: only its formula. Its kernels are generated when the pack is built.
#include <opweld/pointwise.hpp>

#include "operators.hpp"

using namespace opweld;

void declare_swiglu(PackBuilder& pack) {
  pointwise(pack.op("swiglu").input("a", {f32, f16}).input("b", {f32, f16}),
            [](const Scalar& a, const Scalar& b) { return a * sigmoid(a) * b; });
}

// A row-wise operator: a formula that also reduces along the last axis. Another is its gradient.
#include <opweld/formula.hpp>

#include "operators.hpp"

using namespace opweld;

void declare_scaled_rms_norm(PackBuilder& pack) {
  rowwise(pack.op("scaled_rms_norm").input("x", {f32, f16}).input("weight", {f32, f16}),
          [](const Scalar& x, const Scalar& weight) {
            return x * rsqrt(row_mean(x * x) + 1e-6) * (1 + weight);
          })
      .gradient("scaled_rms_norm_grad");

  // grad_weight has a row for each row of x. The host sums those, since weight was broadcast.
  const Dim width = Dim::symbol("width", 8, 300);
  const Shape rows{Dim::symbol("rows", 0, 20), width};
  const Declaration gradient =
      pack.op("scaled_rms_norm_grad")
          .input("x", {f32, f16})
          .input("weight", {f32, f16})
          .input("grad_result", {f32, f16})
          .output("grad_x")
          .output("grad_weight")
          .example({{"x", rows}, {"weight", {width}}, {"grad_result", rows}});
  rowwise(gradient, [](const Elements& elements) {
    const Scalar x = cast(elements["x"], f32);
    const Scalar given = cast(elements["grad_result"], f32);
    const Scalar scale = rsqrt(row_mean(x * x) + 1e-6);
    const Scalar scaled = given * (1 + elements["weight"]);
    const Scalar grad_x = scale * (scaled - x * scale * scale * row_mean(scaled * x));
    return std::vector{cast(grad_x, elements["x"].dtype()), given * x * scale};
  });
}

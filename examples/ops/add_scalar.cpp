// The smallest operator: one input, one attribute, a CPU body and one kernel.
#include "operators.hpp"

using namespace opweld;

void declare_add_scalar(PackBuilder& pack) {
  pack.op("add_scalar")
      .input("x", {f32, f16, bf16})
      .attr<float>("value", 1)
      .output_like("y", "x")
      .cpu([](const Call& call) {
        const View& x = call.input("x");
        const View& y = call.output("y");
        const auto value = call.attr<float>("value");
        for (std::int64_t i = 0, count = x.size(); i < count; ++i) y.set(i, x.get(i) + value);
      })
      .cuda("elements", [](Tactic& t) {
        const TensorDesc x = t.input("x");
        t.kernel("add_scalar", x.dtype())
            .grid(cdiv(x.size(), 256))
            .block(256)
            .args(x, t.output("y"), x.size(), t.attr("value"));
      });
}

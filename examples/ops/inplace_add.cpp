// An output in its input's memory, in either of two layouts. A body finds the input in the output.
#include "operators.hpp"

using namespace opweld;

void declare_inplace_add(PackBuilder& pack) {
  pack.op("inplace_add")
      .doc("Adds `value` to x itself.")
      .input("x", {f32, f16, bf16})
      .attr<float>("value", 1)
      .output_in_place("y", "x")
      .cpu([](const Call& call) {
        const View& y = call.output("y");
        const auto value = call.attr<float>("value");
        for (std::int64_t i = 0, count = y.size(); i < count; ++i) y.set(i, y.get(i) + value);
      })
      .cuda("elements",
            [](Tactic& t) {
              const TensorDesc y = t.output("y");
              t.kernel("add_scalar", y.dtype())
                  .grid(cdiv(y.size(), 256))
                  .block(256)
                  .args(y, y, y.size(), t.attr("value"));
            })
      .formats("", "LINEAR*HWC");
}

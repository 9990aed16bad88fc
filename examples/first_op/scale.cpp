#include <opweld/declaration.hpp>

using namespace opweld;

OPWELD_PACK(mine, pack) {
  pack.op("scale")
      .input("x", {f32, f16})
      .attr<float>("factor", 2)
      .output_like("y", "x")
      .cpu([](const Call& call) {
        const View& x = call.input("x");
        for (std::int64_t i = 0; i < x.size(); ++i) {
          call.output("y").set(i, x.get(i) * call.attr<float>("factor"));
        }
      })
      .cuda("elements", [](Tactic& t) {
        const TensorDesc x = t.input("x");
        t.kernel("scale", x.dtype())
            .grid(cdiv(x.size(), 256))
            .block(256)
            .args(x, t.output("y"), x.size(), t.attr("factor"));
      });
}

#include <opweld/declaration.hpp>

#include "params.hpp"

using namespace opweld;

OPWELD_PACK(existing, pack) {
  pack.op("normalize")
      .input("x", {f32})
      .attr<float>("eps", 1e-12F)
      .output_like("y", "x")
      .shapes([](Signature& s) { s.require(s.input("x").rank() == 2, "x must be a matrix"); })
      .cuda("rows", [](Tactic& t) {
        const TensorDesc x = t.accept("x", Strides::rows);
        Struct<Params> p;
        p.set(p->x.data, x).set(p->x.dims, x.shape()).set(p->x.stride, x.stride(0));
        p.set(p->y, t.output("y"));
        p->eps = t.attr<float>("eps");
        t.kernel("normalize", 128).grid(x.dim(0)).block(128).args(p);
      });
}

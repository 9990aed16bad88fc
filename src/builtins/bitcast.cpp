#include <cstring>

#include "builtins/builtins.hpp"
#include "embedded/bitcast.cu.hpp"

namespace opweld {

void declare_bitcast(PackBuilder& pack) {
  with_stated_types(pack.op("bitcast"))
      .doc("The bits of x as the type `to`, which has the same size.")
      .input("x")
      .attr<std::string>("to")
      .output("y")
      .shapes([](Signature& s) {
        const DType to = parse_dtype(s.attr<std::string>("to"));
        s.require(size_of(to) == size_of(s.input("x").dtype()),
                  "to must have the size of an element of x");
        s.output("y", to, s.input("x").shape());
      })
      .cpu([](const Call& call) {
        const View& y = call.output("y");
        std::memcpy(y.data, call.input("x").data, y.size() * size_of(y.dtype));
      })
      .cuda("elements",
            [](Tactic& t) {
              const TensorDesc x = t.input("x");
              t.kernel("bitcast", x.dtype(), t.output("y").dtype())
                  .source(embedded::bitcast_cu)
                  .grid(cdiv(x.size(), 256))
                  .block(256)
                  .args(x, t.output("y"), x.size());
            })
      .example({{"x", {some("count", 300)}}}, {{"to", "i16"}});
}

}  // namespace opweld

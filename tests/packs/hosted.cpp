// Operators that are hard for a host, in ways that the example pack's are not.
#include <numeric>
#include <opweld/declaration.hpp>

using namespace opweld;

namespace {

using Table = std::vector<std::int64_t>;

template <class Given>
double offset_in(const Given& given, int version) {
  const auto table = given.template attr<Table>("table");
  const std::int64_t sum =
      std::accumulate(table.begin(), table.end(), given.template attr<std::int64_t>("k"));
  return static_cast<double>(sum % 1000 + std::ssize(given.template attr<Bytes>("tag")) +
                             100 * (version - 1));
}

void affine(const Call& call, double scale, double offset) {
  const View& x = call.input("x");
  const View& y = call.output("y");
  for (std::int64_t i = 0; i < y.size(); ++i) y.set(i, x.get(i % x.size()) * scale + offset);
}

void launch(Tactic& t, double scale, double offset, const Argument& more) {
  const TensorDesc y = t.output("y");
  t.kernel("affine")
      .grid(cdiv(y.size(), 64))
      .block(64)
      .args(t.input("x"), t.input("x").size(), y, y.size(), scale, offset, more,
            t.workspace(4 * y.size()));
}

// ONNX has an operator of this name.
void declare_unique(PackBuilder& pack, int version) {
  pack.op("Unique")
      .version(version)
      .input("x", {f32})
      .optional_input("unused", {f32})
      .optional_input("more", {f32})
      .attr<std::int64_t>("k", 0)
      .attr<double>("scale", 1)
      .attr<Table>("table", {1})
      .attr<Bytes>("tag", {})
      .output_like("y", "x")
      .cpu("loop",
           [version](Tactic& t) {
             t.workspace(4 * t.input("x").size());
             t.callback([version](const Call& call) {
               const double more = call.count("more") > 0 ? call.input("more").get(0) : 0;
               affine(call, call.attr<double>("scale"), offset_in(call, version) + more);
             });
           })
      .cuda("elements", [version](Tactic& t) {
        launch(t, t.attr<double>("scale"), offset_in(t, version), t.input("more"));
      });
}

}  // namespace

OPWELD_PACK(hosted, pack) {
  declare_unique(pack, 1);
  declare_unique(pack, 2);

  pack.op("tile")
      .input("x", {f32})
      .shape_input("length")
      .optional_input("more", {f32})
      .output("y")
      .shapes([](Signature& s) {
        const Dim n = s.input("x").size();
        s.require(n > 0 && s.input("length").values().size() == 1,
                  "it takes some x and one length");
        // The arm that is not chosen may divide by zero.
        const Dim rest = identical(n % 3, 0) ? 1 : n % 3;
        const Dim rows = select(n % 3 == 0, cdiv(n, n % 4 + 1), (3 - n) / rest + n);
        s.output("y", f32, {2 * s.input("length").values()[0] + 1, rows});
      })
      .cpu([](const Call& call) { affine(call, 1, 0); })
      .cuda("elements", [](Tactic& t) { launch(t, 1, 0, t.input("more")); })
      .example({{"x", {Dim::symbol("n", 1, 9)}}, {"length", {3}}});

  pack.op("last")
      .variadic_input("x", {f32, f16})
      .output("y")
      .shapes([](Signature& s) { s.output("y", f32, s.input("x", s.count("x") - 1).shape()); })
      .cpu([](const Call& call) {
        const View& last = call.input("x", call.count("x") - 1);
        for (std::int64_t i = 0; i < last.size(); ++i) call.output("y").set(i, last.get(i));
      });
}

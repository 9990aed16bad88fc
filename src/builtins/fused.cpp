#include "builtins/fused.hpp"

#include "builtins/builtins.hpp"
#include "codegen/tactics.hpp"
#include "core/wire.hpp"

namespace opweld {

FusedFormula FusedFormula::read(const Attribute& attribute) {
  return wire::decode<FusedFormula>(attribute.data);
}

Attributes FusedFormula::attributes() const {
  Attribute bytes = Bytes();
  bytes.data = wire::encode(*this);
  return {{"formula", bytes}};
}

void declare_fused(PackBuilder& pack) {
  const Declaration op = pack.op("fused").trait(internal_trait).trait(formula_trait);
  op.variadic_input("input").attr<Bytes>("formula").attr<std::string>("origin", "").output("y0");
  add_formula_tactics(op.shapes([](Signature& s) {
    FusedFormula fused = FusedFormula::read(s.attr("formula"));
    ResolvedSignature& signature = state_of(s).result;
    signature.outputs.resize(fused.types.size());
    signature.constraints = std::move(fused.constraints);
    describe_outputs(s, std::move(fused.formula), fused.types);
  }));
}

}  // namespace opweld

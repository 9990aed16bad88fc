#include "codegen/fused.hpp"

#include <algorithm>

#include "codegen/tactics.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_outputs = 8;

void declare(PackBuilder& pack) {
  for (std::size_t count = 1; count <= max_outputs; ++count) {
    const Declaration op = pack.op(count == 1 ? "fused" : formatted("fused{}", count));
    for (std::size_t i = 0; i < count; ++i) op.output(formatted("y{}", i));
    op.trait(Trait::formula).state().schema.is_pointwise = true;
    op.variadic_input("input").attr<Bytes>("formula").attr<std::string>("origin", "");
    add_formula_tactics(op.shapes([](Signature& s) {
      FusedFormula fused = read_fused(s.attr("formula"));
      describe_outputs(s, std::move(fused.formula), fused.types);
    }));
  }
}

}  // namespace

const std::vector<DefinitionPointer>& fused_operators() {
  static const auto declared = declare_operators("opweld", declare, std::string(source_digest()));
  return declared;
}

bool is_fusible(const Schema& schema) {
  const auto is_in_place = [](const OutputSchema& output) { return output.in_place; };
  const auto is_tensor = [](const InputSchema& input) {
    return input.kind == InputSchema::Kind::required || input.kind == InputSchema::Kind::variadic;
  };
  return schema.is_elementwise_formula() && schema.outputs.size() <= max_outputs &&
         !schema.inputs.empty() &&
         std::all_of(schema.inputs.begin(), schema.inputs.end(), is_tensor) &&
         std::none_of(schema.outputs.begin(), schema.outputs.end(), is_in_place);
}

Attributes fused_attributes(const FusedFormula& fused) {
  Attribute bytes = Bytes();
  bytes.data = wire::encode(fused);
  return {{"formula", bytes}};
}

FusedFormula read_fused(const Attribute& attribute) {
  return wire::decode<FusedFormula>(attribute.data);
}

}  // namespace opweld

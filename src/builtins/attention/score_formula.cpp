#include "builtins/attention/score_formula.hpp"

#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"

namespace opweld {

ScoreFormula ScoreFormula::read(const Attribute& attribute) {
  return attribute.data.empty() ? ScoreFormula() : wire::decode<ScoreFormula>(attribute.data);
}

Attribute ScoreFormula::attribute() const {
  Attribute bytes = Bytes();
  bytes.data = wire::encode(*this);
  return bytes;
}

void ScoreFormula::add_bias(const Operand& bias, int tensor, const Shape& extents) {
  FormulaBuilder builder;
  const int score = builder.append(formula, {})[0];
  const int addend =
      builder.add({.opcode = Opcode::load,
                   .dtype = bias.dtype,
                   .integer = tensor,
                   .index = broadcast_index(bias.shape, extents, axis_symbols(extents))});
  formula =
      builder.finish({builder.add({Opcode::add, f32, {score, builder.rounded(addend, f32)}})});
}

}  // namespace opweld

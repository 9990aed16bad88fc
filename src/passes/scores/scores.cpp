#include "passes/scores/scores.hpp"

#include "builtins/attention/score_formula.hpp"
#include "builtins/builtins.hpp"
#include "codegen/indices.hpp"

namespace opweld {

Scores Scores::of(const GraphData& graph, const GraphData::Node& attention) {
  const Shape& q = graph.values[attention.input("q")].operand.shape;
  const Shape extents{q[0], q[1], q[2], graph.values[attention.input("k")].operand.shape[2]};
  Scores scores{.mask = attention.input("mask")};
  std::vector<int>& inputs = scores.form.inputs;
  ScoreFormula own;
  if (attention.is("fused_attention")) {
    own = ScoreFormula::read(attention.attributes.at("score"));
    const std::size_t first = attention.definition->schema().input_position("operand");
    std::ranges::copy(std::span(attention.inputs).subspan(first), std::back_inserter(inputs));
  }
  if (const int bias = attention.input("bias"); bias >= 0) {
    own.add_bias(graph.values[bias].operand, static_cast<int>(inputs.size()), extents);
    inputs.push_back(bias);
  }
  const Shape at = axis_symbols(extents);
  scores.seen =
      attention.attributes.at("causal").as<bool>() ? own.seen && at[3] <= at[2] : own.seen;
  scores.form.fused.constraints = std::move(own.constraints);
  scores.form.fused.formula.loops = {extents, {}, {{extents, at}}};
  scores.set_formula(std::move(own.formula));
  return scores;
}

void Scores::set_formula(Formula formula) {
  formula.loops = form.loops();
  std::vector<int> read;
  for (Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::load) continue;
    const int value = form.inputs[step.integer];
    step.integer = std::ranges::find(read, value) - read.begin();
    if (step.integer == std::ssize(read)) read.push_back(value);
  }
  form.fused.formula = std::move(formula);
  form.inputs = std::move(read);
}

void Scores::install(Editor& editor, GraphData::Node& attention) const {
  GraphData::Node fused = attention;
  fused.definition = own_operator("fused_attention");
  fused.inputs.resize(fused.definition->schema().input_position("operand"));
  std::ranges::copy(form.inputs.empty() ? std::vector{-1} : form.inputs,
                    std::back_inserter(fused.inputs));
  const Shape tokens{extents()[0], extents()[3]};
  fused.input("bias") = -1;
  fused.input("mask") =
      mask < 0 || identical(editor.operand(mask).shape, tokens)
          ? mask
          : editor.add(attention, "reshape", {mask, editor.graph().add_shape(tokens)});
  fused.attributes["causal"] = false;
  fused.attributes["score"] =
      ScoreFormula{form.formula(), seen, form.fused.constraints}.attribute();
  editor.replace(attention, std::move(fused));
}

}  // namespace opweld

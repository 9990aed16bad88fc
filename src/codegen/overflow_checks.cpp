#include "codegen/overflow_checks.hpp"

#include "codegen/formula_builder.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

// By instruction. It may answer yes for one that cannot. An epilogue's first inputs are sums.
std::vector<bool> can_overflow(const Formula& formula, const TacticState& tactic, DType stored) {
  using enum Opcode;
  constexpr std::array selecting{where,    maximum, minimum,    negate,
                                 absolute, cast,    reduce_max, reduce_min};
  std::vector<bool> can;
  for (const Instruction& step : formula.instructions) {
    if (step.opcode == input && tactic.has_epilogue) {
      can.push_back(stored == f16);
    } else if (step.opcode == input || step.opcode == load) {
      const DType read = tactic.request.inputs.at(step.integer).dtype;
      can.push_back(read != stored && size_of(read) > 1);
    } else if (step.dtype == boolean || step.opcode == sigmoid ||
               step.opcode == hyperbolic_tangent) {
      can.push_back(false);
    } else if (step.opcode == constant) {
      can.push_back(!is_float(step.dtype) || std::abs(step.real) >= overflow_limit(stored));
    } else {
      // Arithmetic on bf16 has the range of f32, so only what is read as f32 is too large for it.
      const bool inherits = stored == bf16 || std::ranges::count(selecting, step.opcode) > 0;
      can.push_back(!inherits ||
                    std::ranges::any_of(step.operands, [&](int operand) { return can[operand]; }));
    }
  }
  return can;
}

}  // namespace

Formula with_overflow_checks(Tactic& tactic, const Formula& formula) {
  TacticState& state = state_of(tactic);
  if (!state.request.refuses_overflow) return formula;
  state.result.checks_overflow = formula.results.size() == state.signature.outputs.size();
  Formula checked = formula;
  const auto add = [&](Instruction step) {
    checked.instructions.push_back(std::move(step));
    return static_cast<int>(checked.instructions.size()) - 1;
  };
  for (std::size_t i = 0; i < formula.results.size(); ++i) {
    const DType stored = state.signature.outputs[i].dtype;
    int value = formula.results[i];
    if ((stored != f16 && stored != bf16) || !can_overflow(formula, state, stored)[value]) continue;
    const Instruction& result = formula.instructions[value];
    if (result.opcode == Opcode::cast && result.dtype == stored) value = result.operands[0];
    if (compute_type(formula.instructions[value].dtype) != f32) continue;
    const int limit = add({.opcode = Opcode::constant, .real = overflow_limit(stored)});
    checked.results[i] = add({Opcode::refuse_overflow, f32, {value, limit}});
  }
  FormulaBuilder builder;
  Formula pruned = builder.finish(builder.append(checked, {}));
  pruned.loops = formula.loops;
  return pruned;
}

}  // namespace opweld

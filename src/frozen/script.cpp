#include "frozen/script.hpp"

#include "codegen/cpu/interpreter.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

void describe(Signature& s, const ResolvedSignature& answer) {
  const std::vector<OutputSchema>& declared = state_of(s).schema.outputs;
  std::unordered_map<Dim, Dim> sizes;
  const auto with_sizes = [&](const Dim& dim) {
    return substitute(
        dim, [&](const Dim& symbol) { return sizes.contains(symbol) ? sizes.at(symbol) : symbol; });
  };
  for (const Constraint& rule : answer.constraints) s.require(rule.holds, rule.message);
  for (const Size& size : answer.sizes) {
    sizes[size.symbol] = s.size_output(declared.at(size.output).name, size.upper, size.typical,
                                       answer.outputs.at(size.output).dtype);
  }
  for (std::size_t i = 0; i < declared.size(); ++i) {
    Operand output = answer.outputs.at(i);
    for (Dim& extent : output.shape) extent = with_sizes(extent);
    s.output(declared[i].name, output.dtype, output.shape, output.scale);
  }
}

double evaluate(const Formula& formula, const Request& request) {
  std::vector<std::int64_t> scalars;
  for (const Dim& bits : scalar_bits(formula, {.attributes = request.attributes}))
    scalars.push_back(bits.value());
  double value = 0;
  const Run result{&value, f64};
  Interpreter(formula).run({}, {&result, 1}, 1, scalars.data());
  return value;
}

void describe(Tactic& t, const ScriptedTactic& scripted) {
  ResolvedTactic& tactic = state_of(t).result;
  t.guard(scripted.guard);
  for (const int position : scripted.aligned)
    t.guard(tactic.operands.at(position).address % 16 == 0);
  t.workspace(scripted.workspace);
  tactic.launches.assign(scripted.launches.begin(), scripted.launches.end());
  for (const ScriptedTactic::Real& real : scripted.reals) {
    ArgumentData& argument = tactic.launches.at(real.launch).arguments.at(real.argument);
    ArgumentData& number = real.member < 0 ? argument : argument.members.at(real.member);
    number.real = evaluate(real.formula, state_of(t).request);
  }
  if (!scripted.callback) return;
  t.callback(scripted.callback);
  tactic.numbers = scripted.numbers;
  tactic.capturable = scripted.capturable;
}

}  // namespace

void declare_script(PackBuilder& pack, const Schema& schema, const Script& script) {
  DeclarationState& state = state_of(pack.op(schema.id.short_name()));
  state.schema = schema;
  state.describe = [script](Signature& s) { describe(s, script.signature(state_of(s).request)); };
  state.list_tactics = [script](const Request& request, std::span<const Operand> outputs) {
    std::vector<DeclarationState::DeclaredTactic> tactics;
    for (const ScriptedTactic& scripted : script.scripted_tactics(request, outputs)) {
      tactics.push_back({scripted.name, request.target.kind,
                         [scripted](Tactic& t) { describe(t, scripted); }, "", scripted.layouts});
    }
    return tactics;
  };
}

}  // namespace opweld

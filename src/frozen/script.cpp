#include "frozen/script.hpp"

#include "codegen/cpu/interpreter.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

void describe(Signature& s, const ResolvedSignature& answer) {
  const std::vector<OutputSchema>& declared = s.state().schema.outputs;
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

void describe(Tactic& t, const Way& way) {
  ResolvedTactic& tactic = t.state().result;
  t.guard(way.guard);
  for (const int position : way.aligned) t.guard(tactic.operands.at(position).address % 16 == 0);
  t.workspace(way.workspace);
  tactic.launches.assign(way.launches.begin(), way.launches.end());
  for (const Way::Real& real : way.reals) {
    ArgumentData& argument = tactic.launches.at(real.launch).arguments.at(real.argument);
    ArgumentData& number = real.member < 0 ? argument : argument.members.at(real.member);
    number.real = evaluate(real.formula, t.state().request);
  }
  if (!way.callback) return;
  t.callback(way.callback);
  tactic.numbers = way.numbers;
  tactic.capturable = way.capturable;
}

}  // namespace

void declare_script(PackBuilder& pack, const Schema& schema, const Script& script) {
  Declaration::State& state = pack.op(schema.id.short_name()).state();
  state.schema = schema;
  state.describe = [script](Signature& s) { describe(s, script.signature(s.state().request)); };
  state.list_tactics = [script](const Request& request, std::span<const Operand> outputs) {
    std::vector<Declaration::State::DeclaredTactic> tactics;
    for (const Way& way : script.ways(request, outputs)) {
      tactics.push_back(
          {way.name, request.target.kind, [way](Tactic& t) { describe(t, way); }, "", way.layouts});
    }
    return tactics;
  };
}

}  // namespace opweld

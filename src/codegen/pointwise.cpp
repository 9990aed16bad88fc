#include "opweld/pointwise.hpp"

#include <algorithm>

#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/loop_nest.hpp"
#include "codegen/overflow_checks.hpp"
#include "codegen/scalar_node.hpp"
#include "codegen/tactics.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

Scalar element_of(const Request& request, std::size_t position) {
  const Operand& input = request.inputs[position];
  if (!input.present || input.has_values) {
    fail("{} is not a tensor, so it has no element", input.name);
  }
  return ScalarNode::input(static_cast<int>(position), input.dtype, !input.shape.empty());
}

}  // namespace

Scalar Elements::operator[](std::string_view name) const {
  const Request& request = state_of(signature_).request;
  for (std::size_t i = 0; i < request.attributes.size(); ++i) {
    const Attribute& value = request.attributes[i].value;
    if (request.attributes[i].name != name) continue;
    return state_of(signature_).schema.is_run_time_scalar(i) ? ScalarNode::attribute(i, value.dtype)
                                                             : Scalar(value.as<bool>());
  }
  return element_of(request, state_of(signature_).schema.input_position(name));
}

const Attribute& Elements::fixed_attribute(std::string_view name) const {
  const Schema& schema = state_of(signature_).schema;
  if (schema.is_run_time_scalar(schema.attribute_position(name))) {
    fail("{0} is passed at run time, so it cannot decide the formula; use elements[\"{0}\"]", name);
  }
  return signature_.attr(name);
}

std::vector<Scalar> Elements::all() const {
  const Request& request = state_of(signature_).request;
  std::vector<Scalar> scalars;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) scalars.push_back(element_of(request, i));
  for (const NamedAttribute& attribute : request.attributes) {
    if (attribute.value.kind == Attribute::Kind::scalar) scalars.push_back((*this)[attribute.name]);
  }
  return scalars;
}

void describe_outputs(Signature& s, Formula formula, const std::vector<DType>& types) {
  const std::vector<Shape> inputs = shapes_of(state_of(s).request.inputs);
  validate(formula, inputs.size());
  const Shape whole =
      formula.loops ? Shape() : broadcast_shape(inputs, [&](const Condition& holds) {
        s.require(holds, "the shapes do not broadcast");
      });
  const bool has_rows = !formula.loops && uses_rows(formula);
  if (has_rows) {
    s.require(!whole.empty(), "a formula over rows needs an input with an axis");
    if (formula.has(Opcode::reduce_max) || formula.has(Opcode::reduce_min))
      s.require(whole.back() > 0,
                "the rows are empty, so they have no largest or smallest element");
  }
  const std::optional<Loops> loops = has_rows ? with_loops(formula, inputs).loops : formula.loops;
  std::vector<Operand>& outputs = state_of(s).result.outputs;
  const std::vector<Operand>& given = state_of(s).request.destinations;
  if (types.size() != outputs.size() || types.size() != formula.results.size()) {
    fail("its formula has {} results for {} outputs", types.size(), outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const DType stored = i < given.size() && given[i].present ? given[i].dtype : types[i];
    if (!casts_safely(types[i], stored)) {
      fail("the result is {}, which cannot safely be stored as {}", types[i], stored);
    }
    outputs[i] = dense_operand(stored, loops ? loops->destinations[i].shape : whole);
    outputs[i].name = formatted("y{}", i);
  }
  state_of(s).result.formula = std::move(formula);
}

Formula own_formula(Tactic& tactic) {
  const Formula& formula = state_of(tactic).signature.formula.value();
  arrange_operands(tactic, formula);
  return with_overflow_checks(tactic, formula);
}

Declaration add_formula_tactics(Declaration declaration) {
  add_cpu_tactics(declaration);
  add_cuda_tactics(declaration);
  return declaration;
}

Declaration pointwise(Declaration declaration,
                      std::function<std::vector<Scalar>(const Elements&)> formula) {
  if (state_of(declaration).schema.outputs.empty()) declaration.output("result");
  Schema& schema = state_of(declaration.trait(formula_trait)).schema;
  schema.is_pointwise = !schema.has(Trait::rowwise);
  return add_formula_tactics(declaration.shapes([formula = std::move(formula)](Signature& s) {
    const std::vector<Scalar> results = formula(from_state<Elements>(s));
    std::vector<DType> types;
    for (const Scalar& result : results) types.push_back(result.dtype());
    Formula traced = to_formula(results);
    if (state_of(s).schema.is_pointwise && uses_rows(traced))
      fail("its formula reads a whole row, so declare it with rowwise, not pointwise");
    describe_outputs(s, std::move(traced), types);
  }));
}

}  // namespace opweld

#include "opweld/pointwise.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "op/builders.hpp"
#include "pointwise/iteration.hpp"
#include "pointwise/scalar_node.hpp"
#include "pointwise/tactics.hpp"

namespace opweld {
namespace {

Scalar element_of(const Request& request, std::size_t position) {
  const Operand& input = request.inputs[position];
  if (!input.present || input.has_values)
    fail("{} is not a tensor, so it has no element", input.name);
  return ScalarNode::input(static_cast<int>(position), input.dtype, !input.shape.empty());
}

}  // namespace

Scalar Elements::operator[](std::string_view name) const {
  const Request& request = signature_.state().request;
  for (const NamedAttribute& attribute : request.attributes) {
    if (attribute.name == name) return ScalarNode::number("scalar", attribute.value);
  }
  return element_of(request, signature_.state().schema.input_position(name));
}

std::vector<Scalar> Elements::all() const {
  const Request& request = signature_.state().request;
  std::vector<Scalar> scalars;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) scalars.push_back(element_of(request, i));
  for (const NamedAttribute& attribute : request.attributes) {
    if (attribute.value.kind == Attribute::Kind::scalar) scalars.push_back((*this)[attribute.name]);
  }
  return scalars;
}

Declaration pointwise(Declaration declaration,
                      std::function<std::vector<Scalar>(const Elements&)> formula) {
  if (declaration.state().schema.outputs.empty()) declaration.output("result");
  declaration.shapes([formula = std::move(formula)](Signature& s) {
    const Shape shape = broadcast_shape(s);
    const std::vector<Scalar> results = formula(Elements(s));
    const std::vector<OutputSchema>& outputs = s.state().schema.outputs;
    if (results.size() != outputs.size()) {
      fail("its formula has {} results for {} outputs", results.size(), outputs.size());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i)
      s.output(outputs[i].name, results[i].dtype(), shape);
    s.state().result.formula = to_formula(results);
  });
  add_cpu_tactics(declaration);
  add_cuda_tactics(declaration);
  return declaration;
}

}  // namespace opweld

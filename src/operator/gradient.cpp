#include "operator/gradient.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace opweld {
namespace {

using GradientSource = GradientLink::Source;

std::string gradient_name(const std::string& name) { return "grad_" + name; }

GradientSource source_named(const Schema& forward, const std::string& name) {
  std::vector<std::string> names;
  std::vector<GradientSource> found;
  const auto offer = [&](const std::string& offered, GradientSource source) {
    names.push_back(offered);
    if (offered == name) found.push_back(source);
  };
  for (std::size_t i = 0; i < forward.inputs.size(); ++i)
    offer(forward.inputs[i].name, {GradientSource::Kind::input, i});
  for (std::size_t i = 0; i < forward.outputs.size(); ++i) {
    offer(forward.outputs[i].name, {GradientSource::Kind::output, i});
    offer(gradient_name(forward.outputs[i].name), {GradientSource::Kind::output_gradient, i});
  }
  if (found.empty()) fail("its input {} must be called one of {}", name, join(names));
  if (found.size() > 1) fail("its input {} may mean a tensor or a gradient; rename one", name);
  return found[0];
}

void check_gradient_input(const Schema& forward, const InputSchema& input, GradientSource source) {
  using Kind = InputSchema::Kind;
  const bool is_input = source.kind == GradientSource::Kind::input;
  const Kind given = is_input ? forward.inputs[source.position].kind : Kind::required;
  if (input.kind != given && (given != Kind::required || input.kind != Kind::optional)) {
    constexpr const char* kinds[] = {"one tensor", "optional", "variadic", "a shape input"};
    fail("its input {} must be {}", input.name, kinds[static_cast<int>(given)]);
  }
  for (const OutputSchema& output : forward.outputs) {
    if (output.in_place && output.like == input.name)
      fail("it cannot read {}, which the output {} overwrites", input.name, output.name);
  }
}

int target_of_gradient(const Schema& forward, const OutputSchema& output) {
  if (output.in_place) fail("its output {} overwrites a tensor that others may read", output.name);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < forward.inputs.size(); ++i) {
    const InputSchema& input = forward.inputs[i];
    const bool has_floats = input.types.empty() || std::ranges::any_of(input.types, is_float);
    if (input.kind > InputSchema::Kind::optional || !has_floats) continue;
    if (names.emplace_back(gradient_name(input.name)) == output.name) return static_cast<int>(i);
  }
  for (const NamedAttribute& number : forward.attributes) {
    if (forward.is_elementwise_formula() && gradient_name(number.name) == output.name) return -1;
  }
  if (names.empty()) fail("no input is one tensor of floats, so none has a gradient");
  fail("its output {} must be called one of {}", output.name, join(names));
}

// A misspelt attribute would keep its default, and give a wrong gradient.
void check_gradient_attribute(const Schema& forward, const NamedAttribute& attribute) {
  const auto own = std::ranges::find(forward.attributes, attribute.name, &NamedAttribute::name);
  if (own == forward.attributes.end()) {
    // This attribute only chooses between the two bodies of a Python operator.
    if (attribute.name == "aot" && !attribute.required) return;
    fail("it has the attribute {}, which {} lacks", attribute.name, forward.id.name);
  }
  if (type_name(own->value) != type_name(attribute.value)) {
    fail("its attribute {} is {}, but must be {}", attribute.name, type_name(attribute.value),
         type_name(own->value));
  }
}

}  // namespace

GradientLink link_gradient(const Schema& forward, const Schema& gradient) {
  return about(formatted("{} cannot be the gradient of {}", gradient.id.name, forward.id.name),
               [&] {
                 GradientLink link;
                 for (const InputSchema& input : gradient.inputs) {
                   link.sources.push_back(source_named(forward, input.name));
                   check_gradient_input(forward, input, link.sources.back());
                 }
                 if (std::ranges::count(link.sources, GradientSource::Kind::output_gradient,
                                        &GradientSource::kind) == 0)
                   fail("it takes no output's gradient; give it the input {}",
                        gradient_name(forward.outputs.at(0).name));
                 for (const OutputSchema& output : gradient.outputs)
                   link.targets.push_back(target_of_gradient(forward, output));
                 for (const NamedAttribute& attribute : gradient.attributes)
                   check_gradient_attribute(forward, attribute);
                 return link;
               });
}

void validate_gradients(const std::vector<DefinitionPointer>& operators) {
  for (const DefinitionPointer& forward : operators) {
    const std::optional<OperatorId>& wanted = forward->schema().gradient;
    if (!wanted) continue;
    const auto found = std::ranges::find_if(
        operators, [&](const DefinitionPointer& each) { return each->schema().id == *wanted; });
    if (found == operators.end()) {
      fail("{}: its gradient, {} (version {}), is not in its pack", forward->name(), wanted->name,
           wanted->version);
    }
    link_gradient(forward->schema(), (*found)->schema());
  }
}

}  // namespace opweld

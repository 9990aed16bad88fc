#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {

using InputKind = InputSchema::Kind;

Declaration PackBuilder::op(std::string name) {
  DeclarationState& state = state_.operators.emplace_back();
  state.schema.id.name = state_.name + "::" + std::move(name);
  return from_state<Declaration>(state);
}

Declaration Declaration::version(int number) const {
  state_.schema.id.version = number;
  return *this;
}

Declaration Declaration::doc(std::string text) const {
  state_.schema.doc = std::move(text);
  return *this;
}

Declaration Declaration::trait(Trait promised) const {
  state_.schema.traits |= 1U << static_cast<unsigned>(promised);
  return *this;
}

Declaration Declaration::input(std::string name, std::vector<DType> types) const {
  state_.schema.inputs.push_back({std::move(name), InputKind::required, std::move(types)});
  return *this;
}

Declaration Declaration::optional_input(std::string name, std::vector<DType> types) const {
  state_.schema.inputs.push_back({std::move(name), InputKind::optional, std::move(types)});
  return *this;
}

Declaration Declaration::variadic_input(std::string name, std::vector<DType> types) const {
  state_.schema.inputs.push_back({std::move(name), InputKind::variadic, std::move(types)});
  return *this;
}

Declaration Declaration::shape_input(std::string name) const {
  state_.schema.inputs.push_back({std::move(name), InputKind::shape, {i64}});
  return *this;
}

Declaration Declaration::add_attribute(std::string name, const Attribute& value,
                                       bool required) const {
  state_.schema.attributes.push_back({std::move(name), value, required});
  return *this;
}

Declaration Declaration::output(std::string name) const { return output_like(std::move(name), ""); }

Declaration Declaration::output_like(std::string name, std::string input) const {
  state_.schema.outputs.push_back({std::move(name), std::move(input)});
  return *this;
}

Declaration Declaration::output_in_place(std::string name, std::string input) const {
  if (input.empty()) fail("{}: the output {} names no input to alias", state_.schema.id.name, name);
  state_.schema.outputs.push_back({std::move(name), std::move(input), true});
  return *this;
}

Declaration Declaration::shapes(std::function<void(Signature&)> describe) const {
  state_.describe = std::move(describe);
  return *this;
}

Declaration Declaration::cpu(std::function<void(const Call&)> body) const {
  return cpu(std::string(reference_tactic), [body = std::move(body)](Tactic& tactic) {
    tactic.last_resort();
    tactic.callback(body);
  });
}

Declaration Declaration::cpu(std::string name, std::function<void(Tactic&)> describe) const {
  state_.tactics.push_back({std::move(name), Device::Kind::cpu, std::move(describe)});
  return *this;
}

Declaration Declaration::cuda(std::string name, std::function<void(Tactic&)> describe) const {
  state_.tactics.push_back({std::move(name), Device::Kind::cuda, std::move(describe)});
  return *this;
}

Declaration Declaration::view(std::function<void(Tactic&)> describe) const {
  state_.tactics.push_back({"view", std::nullopt, std::move(describe)});
  return *this;
}

Declaration Declaration::formats(std::string types, std::string layouts) const {
  if (state_.tactics.empty()) fail("{}: formats() must follow a tactic", state_.schema.id.name);
  state_.tactics.back().types = std::move(types);
  state_.tactics.back().layouts = layouts.empty() ? "LINEAR" : std::move(layouts);
  return *this;
}

Declaration Declaration::gradient(const std::string& name, int version) const {
  const bool is_qualified = name.find("::") != std::string::npos;
  state_.schema.gradient = {is_qualified ? name : state_.schema.id.space() + "::" + name, version};
  return *this;
}

Declaration Declaration::example(std::vector<ExampleInput> inputs,
                                 const Attributes& attributes) const {
  Example& example = state_.schema.examples.emplace_back();
  for (ExampleInput& input : inputs) example.inputs.push_back({std::move(input)});
  for (const auto& [name, value] : attributes) example.attributes.push_back({name, value});
  return *this;
}

}  // namespace opweld

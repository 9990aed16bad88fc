// Nodes in a pack's domain. docs/hosts.md describes their form.
#include "hosts/node.hpp"
#include "onnx/fields.hpp"
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

Attribute plain_attribute(const OnnxFile::Attribute& given) {
  switch (given.type) {
    case proto::attribute_type::string: return std::string(given.texts[0]);
    case proto::attribute_type::real:
    case proto::attribute_type::reals: return given.reals;
    case proto::attribute_type::integer: return given.integers.at(0);
    case proto::attribute_type::integers: return given.integers;
    default: fail("its attribute {} is not numbers or a string", given.name);
  }
}

Results call_custom(const Op& op, const DefinitionPointer& definition) {
  const Schema& schema = definition->schema();
  Attributes given;
  for (const auto& [name, value] : op.attributes) {
    const bool is_for_tensorrt = name == "plugin_namespace" || name == version_attribute ||
                                 name.starts_with("tensorrt_plugin_");
    if (!is_for_tensorrt) given[std::string(name)] = plain_attribute(*value);
  }
  const NodeSettings settings = from_node(schema, std::move(given));
  Exprs inputs;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Expr input = settings.omits(i) ? Expr() : op.optional(i);
    const bool is_shape = input && schema.input_at(i).kind == InputSchema::Kind::shape;
    inputs.push_back(is_shape ? op.writer.shape(op.numbers(i)) : input);
  }
  return op.writer.call_all(definition, inputs, settings.attributes);
}

}  // namespace

Translate custom_translation(const Op& op, const std::string& name,
                             const std::vector<DefinitionPointer>& operators) {
  const std::string stated =
      op.has(version_attribute) ? join(op.attribute(version_attribute).texts) : "1";
  std::vector<int> versions;
  for (const DefinitionPointer& definition : operators) {
    if (definition->name() != name || definition->schema().has(internal_trait)) continue;
    if (std::to_string(versions.emplace_back(definition->schema().id.version)) == stated)
      return [definition](const Op& call) { return call_custom(call, definition); };
  }
  if (!versions.empty()) fail("it is version {}, but its pack has only {}", stated, join(versions));
  return nullptr;
}

}  // namespace opweld::importing

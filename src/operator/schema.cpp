#include "operator/schema.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/text.hpp"

namespace opweld {
namespace {

using InputKind = InputSchema::Kind;

template <class Item>
std::size_t position_in(const std::vector<Item>& items, std::string_view name, const char* what) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].name == name) return i;
  }
  fail("there is no {} called {}; it has {}", what, name,
       items.empty() ? "none" : join(items, ", ", &Item::name));
}

// Names become identifiers in Python, in PyTorch's schemas and in ONNX.
void validate_name(std::string_view name, const char* what) {
  const auto is_letter = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_');
  };
  if (name.empty() || name.size() > 200 || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::all_of(name.begin(), name.end(), is_letter)) {
    fail("'{}' cannot name {}: use letters, digits and underscores, with no dots", name, what);
  }
}

void validate_outputs(const Schema& schema) {
  if (schema.outputs.empty()) fail("it declares no output");
  std::set<std::string> overwritten;
  for (const OutputSchema& output : schema.outputs) {
    if (output.like.empty()) continue;
    const std::size_t position =
        about("the output " + output.name, [&] { return schema.input_position(output.like); });
    const InputKind kind = schema.inputs[position].kind;
    if (kind != InputKind::required && (output.in_place || kind != InputKind::variadic)) {
      fail("the output {} follows {}, which is not a required tensor", output.name, output.like);
    }
    if (output.in_place && !overwritten.insert(output.like).second) {
      fail("two outputs alias the input {}", output.like);
    }
  }
}

}  // namespace

std::size_t Schema::input_position(std::string_view name) const {
  return position_in(inputs, name, "input");
}

std::size_t Schema::output_position(std::string_view name) const {
  return position_in(outputs, name, "output");
}

std::size_t Schema::attribute_position(std::string_view name) const {
  return position_in(attributes, name, "attribute");
}

const InputSchema& Schema::input_at(std::size_t position) const {
  if (position < inputs.size()) return inputs[position];
  if (inputs.empty() || inputs.back().kind != InputKind::variadic) {
    fail("too many inputs for {}", *this);
  }
  return inputs.back();
}

int Schema::aliased_input(std::size_t output) const {
  // `fused` alone has more outputs than it declares.
  return output < outputs.size() && outputs[output].in_place
             ? static_cast<int>(input_position(outputs[output].like))
             : -1;
}

bool Schema::is_run_time_scalar(std::size_t attribute) const {
  const Attribute& value = attributes.at(attribute).value;
  return is_elementwise_formula() && value.kind == Attribute::Kind::scalar &&
         value.dtype != boolean;
}

bool Schema::takes(std::size_t position, DType dtype) const {
  const std::vector<DType>& types = input_at(position).types;
  return types.empty() || std::count(types.begin(), types.end(), dtype) > 0;
}

namespace {

// The default of an `attr<float>` is held as a double, in which 1e-5 reads 9.999999747378752e-06.
std::string default_text(const Attribute& value) {
  if (type_name(value) != "float") return to_string(value);
  const auto wide = value.as<double>();
  const auto narrow = static_cast<float>(wide);
  return narrow == wide ? formatted("{}", narrow) : to_string(value);
}

}  // namespace

std::string to_string(const Schema& schema) {
  std::vector<std::string> parts;
  for (const InputSchema& input : schema.inputs) {
    const std::string types = input.kind == InputKind::shape ? "shape" : join(input.types, "|");
    parts.push_back(formatted("{}{}{}{}{}", input.kind == InputKind::variadic ? "*" : "",
                              input.name, types.empty() ? "" : ": ", types,
                              input.kind == InputKind::optional ? " = None" : ""));
  }
  for (const NamedAttribute& attribute : schema.attributes) {
    parts.push_back(formatted("{}: {}{}", attribute.name, type_name(attribute.value),
                              attribute.required ? "" : " = " + default_text(attribute.value)));
  }
  return formatted("{}({}) -> {}{}", schema.id.name, join(parts),
                   join(schema.outputs, ", ",
                        [](const OutputSchema& output) {
                          return output.in_place ? output.name + " in " + output.like : output.name;
                        }),
                   schema.gradient ? ", with the gradient " + schema.gradient->name : "");
}

std::vector<NamedAttribute> complete_attributes(const Schema& schema, const Attributes& given) {
  for (const auto& [name, value] : given) schema.attribute_position(name);
  std::vector<NamedAttribute> attributes = schema.attributes;
  for (NamedAttribute& attribute : attributes) {
    if (const auto found = given.find(attribute.name); found != given.end()) {
      attribute.value = about("the attribute " + attribute.name, [&] {
        return found->second.converted(attribute.value.kind, attribute.value.dtype);
      });
    } else if (attribute.required) {
      fail("the attribute {} ({}) is missing", attribute.name, type_name(attribute.value));
    }
    attribute.required = false;
  }
  return attributes;
}

Attributes by_name(const std::vector<NamedAttribute>& attributes) {
  Attributes result;
  for (const NamedAttribute& attribute : attributes) result[attribute.name] = attribute.value;
  return result;
}

void validate_namespace(std::string_view name) {
  for (const std::string_view reserved : {"", "trt", "tensorrt", "std", "opweld"}) {
    if (name == reserved) fail("the namespace '{}' is reserved; choose one of your own", name);
  }
  validate_name(name, "a namespace");
}

void validate(const Schema& schema) {
  validate_name(schema.id.short_name(), "an operator");
  if (schema.id.version < 1) fail("its version is {}; versions start at 1", schema.id.version);
  std::set<std::string> names;
  const auto add = [&](const std::string& name, const char* what) {
    validate_name(name, what);
    if (!names.insert(name).second) fail("the name {} is declared twice", name);
  };
  for (const InputSchema& input : schema.inputs) {
    add(input.name, "an input");
    if (input.kind == InputKind::variadic && &input != &schema.inputs.back()) {
      fail("the variadic input {} must be the last input", input.name);
    }
  }
  for (const NamedAttribute& attribute : schema.attributes) {
    add(attribute.name, "an attribute");
    for (const char* reserved : {"out", "outputs", "stream", "tactic", "plugin_namespace",
                                 "plugin_version", "opweld_aliases", "opweld_omitted",
                                 "opweld_state", "tensorrt_plugin_shape_input_indices"}) {
      if (attribute.name == reserved) fail("the attribute name {} is reserved", reserved);
    }
  }
  for (const OutputSchema& output : schema.outputs) add(output.name, "an output");
  validate_outputs(schema);
  for (const Example& example : schema.examples) {
    about("an example", [&] {
      for (const Example::Input& input : example.inputs) schema.input_position(input.name);
      complete_attributes(schema, by_name(example.attributes));
    });
  }
}

}  // namespace opweld

#include "hosts/node.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.hpp"
#include "operator/schema.hpp"

namespace opweld {
namespace {

using Kind = Attribute::Kind;

bool is_numeric(const Attribute& value) {
  return value.kind == Kind::scalar || value.kind == Kind::array;
}

bool is_in_place(const Schema& schema) {
  return std::any_of(schema.outputs.begin(), schema.outputs.end(),
                     [](const OutputSchema& output) { return output.in_place; });
}

bool has_optional_input(const Schema& schema) {
  return std::ranges::count(schema.inputs, InputSchema::Kind::optional, &InputSchema::kind) > 0;
}

template <class T>
T parse_number(const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    fail("'{}' is not a number of its type", text);
  return value;
}

// The double that was most likely meant: 0.1 for 0.1F.
double widened(float value) { return parse_number<double>(formatted("{}", value)); }

bool survives_32_bits(double value) {
  const auto narrow = static_cast<float>(value);
  return std::isnan(value) || narrow == value || widened(narrow) == value;
}

bool survives_32_bits(std::int64_t value) { return std::in_range<std::int32_t>(value); }

template <class T>
Attribute carried(Attribute value) {
  const Kind kind = std::exchange(value.kind, Kind::array);
  const auto items = value.as<std::vector<T>>();
  value.kind = kind;
  const bool is_plain = !items.empty() && std::all_of(items.begin(), items.end(), [](T item) {
    return survives_32_bits(item);
  });
  return is_plain ? value : Attribute(join(items, ","));
}

template <class T>
Attribute parsed(const std::string& text) {
  std::vector<T> items;
  for (const std::string& part : text.empty() ? std::vector<std::string>() : split(text, ',')) {
    items.push_back(parse_number<T>(part));
  }
  return items;
}

// In the declared kind. Its type is converted with the other attributes'.
Attribute received(Attribute value, const Attribute& declared) {
  if (!is_numeric(declared)) {
    if (size_of(value.dtype) == 1) std::tie(value.kind, value.dtype) = std::pair(declared.kind, u8);
    return value;
  }
  if (value.kind == Kind::string) {
    value =
        is_float(declared.dtype) ? parsed<double>(value.data) : parsed<std::int64_t>(value.data);
  }
  if (!is_numeric(value)) return value;
  value.kind = Kind::array;
  if (value.dtype == f32 && declared.dtype == f64) {
    std::vector<double> wide;
    for (const float item : value.as<std::vector<float>>()) wide.push_back(widened(item));
    value = wide;
  }
  if (std::ssize(value.data) == size_of(value.dtype)) value.kind = declared.kind;
  return value;
}

}  // namespace

bool NodeSettings::omits(std::size_t position) const {
  return std::count(omitted.begin(), omitted.end(), position) > 0;
}

Attributes to_node(const Schema& schema, const NodeSettings& settings, std::size_t inputs) {
  // Naming the namespace keeps TensorRT from matching the node to an operator of its own.
  Attributes node{{"plugin_namespace", schema.id.space()},
                  {version_attribute, std::to_string(schema.id.version)}};
  for (const auto& [name, value] : settings.attributes) {
    node[name] = !is_numeric(value)      ? value
                 : is_float(value.dtype) ? carried<double>(value)
                                         : carried<std::int64_t>(value);
  }
  if (is_in_place(schema)) node[aliases_attribute] = settings.aliases ? 1 : 0;
  // TensorRT's parser warns of each of a plugin's fields that a node lacks.
  if (has_optional_input(schema)) node[omitted_attribute] = carried<std::int64_t>(settings.omitted);
  std::vector<std::int64_t> shape_inputs;
  for (std::size_t i = 0; i < inputs; ++i) {
    if (schema.input_at(i).kind == InputSchema::Kind::shape)
      shape_inputs.push_back(static_cast<std::int64_t>(i));
  }
  if (!shape_inputs.empty()) node["tensorrt_plugin_shape_input_indices"] = shape_inputs;
  return node;
}

NodeSettings from_node(const Schema& schema, Attributes given) {
  for (const auto& [name, declared] : node_attributes(schema)) {
    if (!given.contains(name)) continue;
    Attribute& value = given[name];
    value = about("the attribute " + name,
                  [&, &declared = declared] { return received(value, declared); });
  }
  NodeSettings settings;
  if (const auto omitted = given.extract(omitted_attribute)) {
    settings.omitted = omitted.mapped().as<std::vector<std::int64_t>>();
  }
  if (const auto aliases = given.extract(aliases_attribute))
    settings.aliases = aliases.mapped().as<bool>();
  settings.attributes = by_name(complete_attributes(schema, given));
  return settings;
}

Attributes node_attributes(const Schema& schema) {
  Attributes all = by_name(schema.attributes);
  if (has_optional_input(schema)) all[omitted_attribute] = std::vector<std::int64_t>();
  if (is_in_place(schema)) all[aliases_attribute] = true;
  return all;
}

}  // namespace opweld

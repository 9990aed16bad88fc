#include "hosts/torch/schema.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace opweld::torch {
namespace {

using Input = InputSchema::Kind;
using Kind = Attribute::Kind;

std::string type_of(const Attribute& value) {
  if (value.kind == Kind::string) return "str";
  const std::string element = value.dtype == boolean  ? "bool"
                              : is_float(value.dtype) ? "float"
                                                      : "int";
  return value.kind == Kind::scalar ? element : element + "[]";
}

// Nothing if PyTorch's parser might read it as something else.
std::optional<std::string> literal(const Attribute& value) {
  if (value.kind == Kind::scalar && value.dtype == boolean)
    return value.as<bool>() ? "True" : "False";
  if (value.kind == Kind::scalar && is_float(value.dtype)) {
    return std::isnormal(value.as<double>()) || value.as<double>() == 0
               ? std::optional(formatted("{:.16e}", value.as<double>()))
               : std::nullopt;
  }
  if (value.kind == Kind::bytes) return value.data.empty() ? std::optional("[]") : std::nullopt;
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  const bool is_safe = value.kind == Kind::string
                           ? std::all_of(value.data.begin(), value.data.end(), is_plain)
                           : is_integer(value.dtype);
  return is_safe ? std::optional(to_string(value)) : std::nullopt;
}

std::string input_text(const Schema& schema, std::size_t position) {
  const InputSchema& input = schema.inputs[position];
  for (std::size_t i = 0; i < schema.outputs.size(); ++i) {
    if (std::cmp_equal(schema.aliased_input(i), position))
      return formatted("Tensor(a{}!) {}", position, input.name);
  }
  constexpr const char* types[] = {"Tensor", "Tensor?", "Tensor[]", "SymInt[]"};
  return formatted("{} {}", types[static_cast<int>(input.kind)], input.name);
}

}  // namespace

bool defaults_to_none(const NamedAttribute& attribute) {
  return !attribute.required && !literal(attribute.value);
}

bool has_sequences(const Schema& schema) {
  return std::ranges::any_of(
             schema.inputs,
             [](const InputSchema& input) { return input.kind > Input::optional; }) ||
         std::ranges::any_of(schema.attributes, [](const NamedAttribute& each) {
           return each.value.kind != Kind::scalar;
         });
}

std::string name_of(const Schema& schema, bool is_newest) {
  return is_newest ? schema.id.short_name()
                   : formatted("{}_v{}", schema.id.short_name(), schema.id.version);
}

std::string schema_text(const Schema& schema, bool is_newest) {
  std::vector<std::string> parameters;
  bool has_default = false;
  for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
    has_default =
        std::ranges::all_of(std::span(schema.inputs).subspan(i),
                            [](const InputSchema& input) { return input.kind == Input::optional; });
    parameters.push_back(input_text(schema, i) + (has_default ? "=None" : ""));
  }
  bool is_by_name = false;
  for (const NamedAttribute& each : schema.attributes) {
    // A required parameter can follow one with a default only if it is keyword-only.
    if (each.required && has_default && !std::exchange(is_by_name, true))
      parameters.emplace_back("*");
    has_default |= !each.required;
    parameters.push_back(
        formatted("{}{} {}{}", type_of(each.value), defaults_to_none(each) ? "?" : "", each.name,
                  each.required ? "" : "=" + literal(each.value).value_or("None")));
  }
  std::vector<std::string> results;
  for (const OutputSchema& output : schema.outputs) {
    if (!output.in_place) results.emplace_back("Tensor");
  }
  return formatted("{}({}) -> {}", name_of(schema, is_newest), join(parameters),
                   results.size() == 1 ? results[0] : "(" + join(results) + ")");
}

}  // namespace opweld::torch

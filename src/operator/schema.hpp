// The part of a declaration that does not depend on any call.
#pragma once

#include "core/internals.hpp"
#include "core/wire.hpp"
#include "opweld/declaration.hpp"

namespace opweld {

// The traits that opweld sets itself. Their numbers are the ones that the public enum skips.
/// `pointwise` or `rowwise` declared the operator.
inline constexpr Trait formula_trait{3};
/// `Declaration::formula` gave it a formula with indices.
inline constexpr Trait indexed_trait{4};
/// Only an engine's passes add it, so the built-in pack does not list it.
inline constexpr Trait internal_trait{5};

/// "int", "float", "bool", "string", "bytes" or "i32[]".
std::string type_name(const Attribute& attribute);

/// The 64 bits of an int or a float.
std::int64_t bits_of(const Attribute& scalar);

constexpr Attribute::Kind last_enumerator(Attribute::Kind) { return Attribute::Kind::bytes; }

struct NamedAttribute {
  std::string name;
  Attribute value;
  bool required = false;  ///< In a schema: `value` gives only the type.

  static auto fields(auto& a) {
    return std::tie(a.name, a.value.kind, a.value.dtype, a.value.data, a.required);
  }
};

struct InputSchema {
  enum class Kind : std::int32_t { required, optional, variadic, shape };

  std::string name;
  Kind kind = Kind::required;
  std::vector<DType> types;     ///< Empty for all.
  std::vector<Layout> layouts;  ///< Those besides linear that some tactic takes.

  static auto fields(auto& i) { return std::tie(i.name, i.kind, i.types, i.layouts); }
};

constexpr InputSchema::Kind last_enumerator(InputSchema::Kind) { return InputSchema::Kind::shape; }

struct OutputSchema {
  std::string name;
  std::string like;  ///< The input whose type and shape it has by default.
  bool in_place = false;

  static auto fields(auto& o) { return std::tie(o.name, o.like, o.in_place); }
};

struct Example {
  struct Input : ExampleInput {
    std::optional<DType> dtype;  ///< None for each type that the input takes.

    static auto fields(auto& i) { return std::tie(i.name, i.shape, i.low, i.high, i.dtype); }
  };

  std::vector<Input> inputs;
  std::vector<NamedAttribute> attributes;

  static auto fields(auto& e) { return std::tie(e.inputs, e.attributes); }
};

struct TacticName {
  std::string name;
  std::optional<Device::Kind> device;  ///< None for every device.

  static auto fields(auto& t) { return std::tie(t.name, t.device); }
};

struct OperatorId {
  std::string name;  ///< With its namespace.
  int version = 1;

  std::string space() const { return name.substr(0, name.find("::")); }
  std::string short_name() const { return name.substr(name.find("::") + 2); }

  static auto fields(auto& o) { return std::tie(o.name, o.version); }
  bool operator==(const OperatorId&) const = default;
};

struct Schema {
  OperatorId id;
  std::string doc;
  std::vector<InputSchema> inputs;
  std::vector<NamedAttribute> attributes;
  std::vector<OutputSchema> outputs;
  std::vector<Example> examples;
  bool is_pointwise = false;
  std::vector<TacticName> tactics;
  bool keeps_types = false;  ///< It has not said which types it takes, so no pass may change them.
  bool reads_extents = false;  ///< It may take them for numbers, so a direct call fixes them all.

  std::uint32_t traits = 0;            ///< A bit for each Trait.
  std::optional<OperatorId> gradient;  ///< In the same pack.

  bool has(Trait trait) const { return (traits >> static_cast<unsigned>(trait) & 1U) != 0; }
  /// Whether it is a formula that suits any shapes. A pack of version 0.1 has no traits.
  bool is_elementwise_formula() const { return is_pointwise || has(formula_trait); }
  bool is_formula() const { return is_elementwise_formula() || has(indexed_trait); }
  /// Whether it only shows its first input another way.
  bool is_view() const { return !tactics.empty() && !tactics[0].device; }

  /// Each throws for an unknown name.
  std::size_t input_position(std::string_view name) const;
  std::size_t output_position(std::string_view name) const;
  std::size_t attribute_position(std::string_view name) const;

  /// The declared input at a position among the tensors; a variadic one takes all that remain.
  const InputSchema& input_at(std::size_t position) const;
  /// The position of the input that an output overwrites, or -1.
  int aliased_input(std::size_t output) const;
  /// Whether an attribute is a formula's int or float, on whose value no tactic depends.
  bool is_run_time_scalar(std::size_t attribute) const;
  /// Whether the input at a position takes this element type.
  bool takes(std::size_t position, DType dtype) const;

  static auto fields(auto& s) {
    return std::tie(s.id, s.doc, s.inputs, s.attributes, s.outputs, s.examples, s.is_pointwise,
                    s.tactics, s.keeps_types, s.reads_extents, s.traits, s.gradient);
  }
};

/// As `demo::circ_pad(x, *, pads: i32[]) -> y`.
std::string to_string(const Schema& schema);

/// Every declared attribute in order, in its declared type, from `given` or its default.
std::vector<NamedAttribute> complete_attributes(const Schema& schema, const Attributes& given);

Attributes by_name(const std::vector<NamedAttribute>& attributes);

/// Throws if a name is reserved, malformed or repeated, or an alias is impossible.
void validate(const Schema& schema);
void validate_namespace(std::string_view name);

/// What a pack says of itself.
struct PackSchema {
  std::string name;
  std::vector<Schema> operators;

  static auto fields(auto& p) { return std::tie(p.name, p.operators); }
};

}  // namespace opweld

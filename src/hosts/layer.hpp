// What a Plugin knows of its layer, and the requests that follow from that.
#pragma once

#include "hosts/plugin.hpp"
#include "operator/definition.hpp"

namespace opweld {

/// All that is saved with the host's engine.
struct LayerFacts {
  using Numbers = wire::List<Dim>;

  std::int64_t format = 1;
  OperatorId op;
  std::vector<NamedAttribute> attributes;
  std::vector<std::int64_t> omitted;
  std::vector<DType> types;      ///< Of the inputs in the network, once the host has told them.
  std::vector<Numbers> shapes;   ///< Likewise. Each extent is a constant or its own symbol.
  std::vector<Numbers> values;   ///< Likewise, of the shape inputs.
  std::vector<Numbers> typical;  ///< Of the inputs and outputs.
  std::int64_t workspace = 0;    ///< The most that it has asked for.
  std::int32_t tactic = 0;
  bool aliases = true;

  static auto fields(auto& f) {
    return std::tie(f.format, f.op, f.attributes, f.omitted, f.types, f.shapes, f.values, f.typical,
                    f.workspace, f.tactic, f.aliases);
  }
};

/// The extent as a constant if it is given, and otherwise the symbol for that place among the
/// inputs or the shape inputs.
Dim extent_at(std::size_t input, std::size_t axis, std::optional<std::int64_t> known);
Dim value_at(std::size_t input, std::size_t index, std::optional<std::int64_t> known);

/// With a symbol for each -1.
Shape symbolic_shape(std::size_t input, const Extents& shape);

/// Whether an output holds a data-dependent size.
bool holds_size(const ResolvedSignature& signature, std::size_t output);

struct Layer {
  struct Shapes {
    std::vector<LayerFacts::Numbers> tensors;
    std::vector<LayerFacts::Numbers> values;
  };
  using Accept = std::function<bool(Request&, const ResolvedSignature&)>;

  const DefinitionPointer& definition() const { return definition_of(hosted.op); }
  const Schema& schema() const { return hosted.schema(); }

  /// The position in a request of one of the host's inputs.
  std::size_t position_of(std::size_t input) const;
  bool omits(std::size_t input) const;
  /// The live device, or for a builder that has no GPU, one that the pack has kernels for.
  Target target() const;

  Request request_for(const Shapes& shapes, const std::vector<DType>& types) const;
  /// The shapes that the host gave, or else some that the operator may take.
  std::vector<Shapes> likely_shapes(std::size_t inputs) const;
  /// The types that an input may be given in: its own, and any float in place of another.
  std::vector<DType> likely_types(std::size_t input) const;
  /// Tries combinations until one is accepted. If none is, returns the first refusal, if any.
  std::optional<std::string> search(const std::vector<Shapes>& shapes,
                                    const std::vector<std::vector<DType>>& types,
                                    const Accept& accept) const;

  /// The type that the host has for an output.
  DType host_type(const ResolvedSignature& signature, std::size_t output) const;

  /// The tactics that run on these layouts of the first tensors as they are. If no tactic does so
  /// on any layout, then all take linear tensors through copies.
  std::vector<ResolvedTactic> tactics_for(Request request, PluginTensors first,
                                          std::size_t inputs) const;

  const HostedOperator& hosted;
  Device::Kind device;
  LayerFacts facts;
  bool narrows_sizes = false;
};

}  // namespace opweld

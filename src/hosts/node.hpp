// A custom operator as a node of an ONNX graph. TensorRT's parser cuts numbers to 32 bits, and
// neither it nor ONNX Runtime is safe with a gap among the inputs; docs/hosts.md has the way round.
#pragma once

#include <vector>

#include "opweld/attribute.hpp"

namespace opweld {

struct Schema;

inline constexpr const char* version_attribute = "plugin_version";
/// The positions of the optional inputs for which a placeholder stands.
inline constexpr const char* omitted_attribute = "opweld_omitted";
/// Whether an in-place operator asks the host to share the memory.
inline constexpr const char* aliases_attribute = "opweld_aliases";

/// An operator's settings as a host holds them.
struct NodeSettings {
  Attributes attributes;
  std::vector<std::int64_t> omitted;
  bool aliases = true;

  bool omits(std::size_t position) const;
};

/// Every attribute of the node, including those by which hosts find the operator. There are
/// `inputs` of those, with the placeholders.
Attributes to_node(const Schema& schema, const NodeSettings& settings, std::size_t inputs);

/// From attributes in whatever width a host gave them, where a scalar may be an array of one.
/// Throws for one that is unknown, missing or does not fit.
NodeSettings from_node(const Schema& schema, Attributes given);

/// The attributes that `from_node` reads, each with a value of its declared type.
Attributes node_attributes(const Schema& schema);

}  // namespace opweld

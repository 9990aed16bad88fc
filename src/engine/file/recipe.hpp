// What an engine was built from, and under which conditions. Every release can read it.
#pragma once

#include "core/wire.hpp"
#include "engine/precision/numerics.hpp"
#include "graph/saved_graph.hpp"

namespace opweld {

constexpr Backend last_enumerator(Backend) { return Backend::tensorrt; }

using Properties = std::vector<Property>;

struct Recipe {
  std::string key;
  std::string name;
  std::string graph_version;
  Precision precision = Precision::fp32;
  bool tf32 = false;
  Target target;
  Properties software;  ///< opweld, the system and the vendors' libraries.
  Properties
      operators;       ///< The digest of each operator or plugin library that is not opweld's own.
  Properties content;  ///< The digests of the graph and of its weights.
  std::string encoded_graph;  ///< Running an engine does not need it, so `graph` decodes it.
  Backend backend = Backend::native;
  std::int64_t workspace_bytes = 0;  ///< This and the next are TensorRT's.
  int optimization_level = 0;
  std::vector<Numerics::Kept> kept;
  std::string ranges_source;       ///< The digest of the samples and ranges that were given.
  std::vector<InputRange> ranges;  ///< They follow from the rest, so they are not in the key.
  bool skips_padding = false;
  std::vector<std::string> warnings;  ///< About its results. They are shown whenever it is opened.
  /// If a search chose `precision` and `kept`, the tolerance that it had to meet. The key is that
  /// of the request.
  std::optional<double> searched_tolerance;

  /// Empty if TensorRT was given ONNX or a network.
  SavedGraph graph() const { return wire::decode<SavedGraph>(encoded_graph); }
  Numerics numerics() const { return {precision, kept, ranges, skips_padding}; }

  static auto fields(auto& r) {
    return std::tie(r.key, r.name, r.graph_version, r.precision, r.tf32, r.target, r.software,
                    r.operators, r.content, r.encoded_graph, r.backend, r.workspace_bytes,
                    r.optimization_level, r.kept, r.ranges_source, r.ranges, r.skips_padding,
                    r.warnings, r.searched_tolerance);
  }
};

/// This machine's `Recipe::software`, for one kind of device.
Properties software_for(Device::Kind kind);

/// It joins that of a graph with a convolution. Loading the library takes too long for the others.
Property cudnn_property();

/// An operator's entry in `Recipe::operators`.
Property property_of(const Definition& definition);

/// The layers that it keeps, where its ranges came from, and whether it skips padding.
Properties precisions_of(const Recipe& recipe);

/// What tells its model from another on any machine: content, precision and the packs' code.
Properties model_of(const Recipe& recipe);

/// Everything that the key is the digest of.
Properties conditions_of(const Recipe& recipe);
std::string key_of(const Recipe& recipe);

/// Each property that has another value now, as `L2 size is 50, not 40`.
std::vector<std::string> differences(const Properties& then, const Properties& now);

}  // namespace opweld

// An ONNX file as it is read. Its text and tensors point into the file's bytes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/files/file.hpp"

namespace opweld {

struct OnnxFile {
  using Text = std::string_view;
  using Integers = std::vector<std::int64_t>;
  /// The version of each domain. The standard one's name is empty.
  using Opsets = std::map<Text, std::int64_t>;

  /// A tensor that is not decoded yet.
  struct Stored {
    Text name;
    int type = 0;
    Integers shape;
    Text message;
    bool is_external = false;
    std::map<Text, Text> external;
    /// For a sparse tensor: its values, and their indices.
    std::vector<Stored> parts;
  };

  /// An input or output of a graph.
  struct Port {
    struct Axis {
      std::int64_t extent = -1;  ///< Negative if it is free.
      Text name;
    };

    Text name;
    int type = 0;  ///< 0 for anything but a tensor.
    std::optional<std::vector<Axis>> axes;
  };

  struct Graph;

  /// A lone number or text is a list of one.
  struct Attribute {
    Text name;
    Text reference;  ///< The attribute of the function around it that gives its value.
    int type = 0;
    Integers integers;
    std::vector<float> reals;
    std::vector<Text> texts;
    std::optional<Stored> tensor;
    std::shared_ptr<const Graph> graph;
  };

  struct Node {
    Text name;
    Text type;
    Text domain;
    Text overload;
    std::vector<Text> inputs;
    std::vector<Text> outputs;
    std::vector<Attribute> attributes;
    std::map<Text, Text> metadata;
  };

  struct Graph {
    std::vector<Node> nodes;
    std::vector<Stored> initializers;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };

  struct Function {
    Graph body;
    Opsets opsets;
    std::vector<Attribute> defaults;
  };

  /// Neither graphs nor calls of functions may nest deeper.
  static constexpr int max_depth = 32;

  Buffer bytes;
  Path path;  ///< Empty if it is only in memory.
  Graph graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::tuple<Text, Text, Text>, Function> functions;
  /// Of its external data, from its folder.
  std::set<Text> locations;

  /// The file of one of those. Throws if it is outside the model's folder.
  Path external_path(Text location) const;
};

/// Throws if it is damaged, or is not ONNX.
OnnxFile parse_onnx(Buffer bytes, Path path = {});

}  // namespace opweld

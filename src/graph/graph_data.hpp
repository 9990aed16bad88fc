// The inside of a Graph, which passes rewrite and engines are built from.
#pragma once

#include <set>

#include "operator/definition.hpp"
#include "opweld/graph.hpp"

namespace opweld {

struct GraphData {
  struct Value {
    std::string name;
    Operand operand;
    /// For a constant: host tensors to join along axis 0 and convert, which happens only once the
    /// engine is written.
    std::vector<Tensor> parts;

    bool is_constant() const { return !parts.empty(); }
  };

  struct Node {
    std::string name;  ///< Unique: `layer.path/operator`.
    DefinitionPointer definition;
    std::vector<int> inputs;  ///< One for each of the request's; -1 where it is omitted.
    Attributes attributes;    ///< All of them.
    std::vector<int> outputs;

    /// Whether it is this built-in operator.
    bool is(std::string_view builtin) const;
  };

  struct Port {
    std::string name;
    int value = -1;
    InputOptions options;
  };

  std::vector<Value> values;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Bindings typical;                ///< Each symbol's opt.
  std::set<std::string> warnings;  ///< What the passes found that may surprise a user.

  // Needed only while it is built.
  std::shared_ptr<const Weights> weights;
  ShapeRanges ranges;
  std::string scope;
  std::map<std::string, Axis> axes;
  std::map<std::string, int> name_counts;

  int add_value(Value value);
  /// Throws if it is empty, or an input or output has it.
  void check_port_name(const std::string& name) const;

  /// A node with a unique name, whose outputs are not yet set. It is not added.
  Node make_node(const std::string& layer, DefinitionPointer definition,
                 std::vector<int> node_inputs, const Attributes& attributes);
  /// Checks a node, and sets its outputs' types and shapes, making the values if it has none.
  void resolve(Node& node);
  /// Adds a built-in operator at the end, and returns its first output.
  int append(const std::string& layer, std::string_view builtin, std::vector<int> node_inputs,
             const Attributes& attributes = {});

  Request request_of(const Node& node) const;
};

/// Throws if a range was given for what is not an input.
void check_ranges(const GraphData& graph);

/// The least, typical and greatest of some extents.
ShapeRange range_of(const Shape& extents, const Bindings& typical);

/// The layer path in a node's name.
std::string layer_of(const GraphData::Node& node);

/// A constant's bytes.
Buffer materialize(const GraphData::Value& constant);

/// The same as a tensor, which may be read-only and not aligned.
Tensor tensor_of(const GraphData::Value& constant);

/// A host tensor as a constant of a type.
GraphData::Value constant_of(const Tensor& tensor, DType dtype, std::string name = "");

}  // namespace opweld

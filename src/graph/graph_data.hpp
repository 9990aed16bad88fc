// The inside of a Graph, which passes rewrite and engines are built from.
#pragma once

#include <set>

#include "graph/weight_table.hpp"
#include "operator/definition.hpp"
#include "opweld/graph.hpp"

namespace opweld {

struct Trace;

/// Numbers with one denominator, which is 1 unless they are floats.
struct Fractions {
  Shape numerators;
  std::int64_t denominator = 1;
};

struct GraphData {
  struct Value {
    std::string name;
    Operand operand;
    /// For a constant: host tensors to join along axis 0 and convert, which happens only once the
    /// engine is written.
    std::vector<Tensor> parts;

    /// For a small tensor, its elements if they follow from shapes and constants.
    std::optional<Fractions> numbers;
    /// If the model states f32 for it, and a lower precision has made it smaller: a glob for the
    /// layer that would have to be kept.
    std::string narrowed_in;

    bool is_narrowed() const { return !narrowed_in.empty(); }
    bool is_constant() const { return !parts.empty(); }
  };

  struct Node {
    std::string name;  ///< Unique: `layer.path/operator`.
    std::string layer;
    DefinitionPointer definition;
    std::vector<int> inputs;  ///< One for each of the request's; -1 where it is omitted.
    Attributes attributes;    ///< All of them.
    std::vector<int> outputs;
    std::optional<EpilogueData> epilogue;
    /// The operator that the user wrote, where a pass has put another in its place. For joined
    /// formulas, or a node with an epilogue, it names all the formulas, with `+` between them.
    std::string origin;

    bool is_builtin() const { return definition->name().starts_with("opweld::"); }
    /// Whether it is one of these built-in operators, as in `is("linear|conv2d")`.
    bool is(std::string_view builtins) const;
    /// builtins/control_flow.hpp describes blocks. An `if_else` does both.
    bool starts_block() const { return is("if_start|if_else|loop_start"); }
    bool ends_block() const { return is("if_else|if_end|loop_end"); }

    /// The value of an input, by the operator's name for it.
    int input(std::string_view role) const {
      return inputs[definition->schema().input_position(role)];
    }
    int& input(std::string_view role) { return inputs[definition->schema().input_position(role)]; }
  };

  struct Port {
    std::string name;
    int value = -1;
    InputOptions options;  ///< An output is optional if it has a `fill`.
  };

  std::vector<Value> values;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Bindings typical;                ///< Each symbol's opt.
  std::set<std::string> warnings;  ///< What the passes found that may surprise a user.
  WeightTable weight_table;

  std::map<std::string, int, std::less<>>
      size_holders;              ///< The value that holds each data-dependent extent.
  std::shared_ptr<Trace> trace;  ///< Null unless the passes are being watched.

  // Needed only while it is built.
  std::shared_ptr<const Weights> weights;
  std::shared_ptr<WeightTracker> tracker;  ///< Null once `weight_table` is filled.
  ShapeRanges ranges;
  std::string scope;
  std::map<std::string, Axis> axes;
  std::map<std::string, int> name_counts;
  std::set<std::string> port_names;

  int add_value(Value value);
  int add_shape(const Shape& numbers);
  /// Those of the data-dependent extents in some numbers.
  std::vector<int> holders_of_sizes(const Shape& numbers) const;
  /// To be called when a constant's elements decide what is added to the graph.
  void rely_on(int value) const {
    if (tracker) tracker->fix(*this, value);
  }
  /// Throws if it is empty, or an input or output has it.
  void check_port_name(const std::string& name) const;

  /// A node with a unique name, whose outputs are not yet set. It is not added.
  Node make_node(const std::string& layer, DefinitionPointer definition,
                 std::vector<int> node_inputs, const Attributes& attributes);
  Node make_node(const std::string& layer, std::string_view builtin, std::vector<int> node_inputs,
                 const Attributes& attributes);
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

/// A line for each input, node and output.
std::string to_string(const GraphData& graph);

/// For each node, whether it is in a branch or a loop, or marks one.
std::vector<bool> nodes_in_blocks(const GraphData& graph);

/// A constant's bytes.
Buffer materialize(const GraphData::Value& constant);

/// The same as a tensor, which may be read-only and not aligned.
Tensor tensor_of(const GraphData::Value& constant);

/// A host tensor as a constant of a type.
GraphData::Value constant_of(const Tensor& tensor, DType dtype, std::string name = "");

}  // namespace opweld

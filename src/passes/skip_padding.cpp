// A node that treats each token alone runs on the real ones only, if it is a GEMM or reads what
// is packed already. Its result is unpacked again for whatever else reads it.
#include <algorithm>

#include "core/text.hpp"
#include "passes/passes.hpp"
#include "passes/position_axes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

class Packer {
 public:
  Packer(GraphData& graph, const Target& target, int mask)
      : graph_(graph),
        target_(target),
        mask_(mask),
        tokens_(shape_of(mask)),
        axes_(position_axes(graph)) {}

  void run() {
    const std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    const auto makes_mask = [&](const Node& node) {
      return std::ranges::count(node.outputs, mask_) > 0;
    };
    if (std::ranges::none_of(nodes, makes_mask)) add_token_numbers();
    for (const Node& node : nodes) {
      if (!try_pack(node)) graph_.nodes.push_back(node);
      if (makes_mask(node)) add_token_numbers();
    }
  }

 private:
  Shape shape_of(int value) const { return graph_.values[value].operand.shape; }

  bool has_tokens(int value) const {
    const Shape shape = shape_of(value);
    return axes_.contains(value) && axes_.at(value) == 1 && shape.size() > 2 &&
           identical(Shape{shape[0], shape[1]}, tokens_);
  }

  Node make(const std::string& layer, const std::string& name, std::vector<int> inputs,
            const Attributes& attributes = {}) {
    Node node = graph_.make_node(layer, name, std::move(inputs), attributes);
    graph_.resolve(node);
    return node;
  }

  int add(Node node) { return graph_.nodes.emplace_back(std::move(node)).outputs.back(); }

  void add_token_numbers() {
    const Node node = make("", "number_tokens", {mask_});
    count_ = node.definition->signature(graph_.request_of(node)).sizes.at(0).symbol;
    places_ = add(node);
  }

  int packed(const Node& reader, int value) {
    if (!packed_.contains(value))
      packed_[value] =
          add(make(reader.layer, "pack_tokens", {value, places_, graph_.add_shape({count_})}));
    return packed_[value];
  }

  // Records `result` as the packed form of an output of `node`. The unpacked output is made too,
  // for any node that still reads it.
  void replace(const Node& node, int output, int result, bool has_heads_first = false) {
    (has_heads_first ? by_heads_ : packed_)[output] = result;
    graph_.values[result].narrowed_in = graph_.values[output].narrowed_in;
    Node last = make(node.layer, "unpack_tokens", {result, places_});
    if (has_heads_first)
      last = graph_.make_node(node.layer, "transpose", {add(last)}, {{"order", heads_first_}});
    last.outputs = {output};
    graph_.resolve(last);
    add(last);
  }

  void add_packed(const Node& node, std::vector<int> inputs) {
    Node twin{node.name, node.layer, node.definition, std::move(inputs), node.attributes};
    graph_.resolve(twin);
    add(twin);
    for (std::size_t i = 0; i < twin.outputs.size(); ++i)
      replace(node, node.outputs[i], twin.outputs[i]);
  }

  // Adds a form of the node that runs on the real tokens only. Returns false if it has none.
  bool try_pack(const Node& node) {
    return places_ >= 0 && (try_pack_transpose(node) || try_pack_attention(node) ||
                            try_pack_reshape(node) || try_pack_rowwise(node));
  }

  bool try_pack_transpose(const Node& node) {
    if (!node.is("transpose") || node.attributes.at("order") != heads_first_) return false;
    const int x = node.input("x");
    if (packed_.contains(x)) replace(node, node.outputs[0], packed_[x], true);
    if (by_heads_.contains(x)) replace(node, node.outputs[0], by_heads_[x]);
    return packed_.contains(x) || by_heads_.contains(x);
  }

  bool try_pack_attention(const Node& node) {
    if (!node.is("attention") || node.input("mask") != mask_ || node.input("bias") >= 0)
      return false;
    std::vector<int> inputs;
    for (const char* role : {"q", "k", "v"}) {
      if (!by_heads_.contains(node.input(role))) return false;
      inputs.push_back(by_heads_[node.input(role)]);
    }
    inputs.push_back(places_);
    const Node twin = make(node.layer, "packed_attention", inputs, node.attributes);
    if (tactics_of(graph_, twin, target_).empty()) return false;
    replace(node, node.outputs[0], add(twin), true);
    return true;
  }

  bool try_pack_reshape(const Node& node) {
    if (!node.is("reshape") || !has_tokens(node.input("x")) || !has_tokens(node.outputs[0]) ||
        !packed_.contains(node.input("x")))
      return false;
    Shape shape = shape_of(node.outputs[0]);
    shape.erase(shape.begin());
    shape[0] = count_;
    add_packed(node, {packed_[node.input("x")], graph_.add_shape(shape)});
    return true;
  }

  // A node that reads a mask may give the padding a value of its own, as before a maximum.
  bool may_be_mask(int value) const {
    const Operand& operand = graph_.values[value].operand;
    return !packed_.contains(value) &&
           (!is_float(operand.dtype) || identical(operand.shape.back(), 1));
  }

  bool try_pack_rowwise(const Node& node) {
    const bool is_gemm = node.is("linear|quantized_linear");
    if (!treats_rows_alone(node) || !has_tokens(node.outputs[0])) return false;
    // Every other input must be the same for all tokens.
    const std::size_t rank = shape_of(node.outputs[0]).size();
    std::vector<std::size_t> varying;
    bool gains = is_gemm;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i];
      if (input < 0 || shape_of(input).size() + 2 <= rank ||
          (is_gemm && input == node.input("weight")))
        continue;
      if (shape_of(input).size() != rank || !has_tokens(input)) return false;
      if (!is_gemm && may_be_mask(input)) return false;
      varying.push_back(i);
      gains |= packed_.contains(input);
    }
    if (!gains) return false;
    std::vector<int> inputs = node.inputs;
    for (const std::size_t i : varying) inputs[i] = packed(node, inputs[i]);
    add_packed(node, inputs);
    return true;
  }

  GraphData& graph_;
  const Target& target_;
  int mask_;
  Shape tokens_;  ///< The batch and the positions.
  std::map<int, std::size_t> axes_;
  Attribute heads_first_ = std::vector<std::int64_t>{0, 2, 1, 3};
  int places_ = -1;
  Dim count_;
  std::map<int, int> packed_;    ///< [count, ...] for [batch, positions, ...].
  std::map<int, int> by_heads_;  ///< [count, heads, size] for [batch, heads, positions, size].
};

}  // namespace

void skip_padding(GraphData& graph, const Target& target) {
  int mask = -1;
  for (const Node& node : graph.nodes) {
    if (!node.is("attention")) continue;
    const auto positions = [&](const char* role) {
      return graph.values[node.input(role)].operand.shape[2];
    };
    if (node.input("mask") < 0 || (mask >= 0 && node.input("mask") != mask) ||
        !identical(positions("q"), positions("k"))) {
      fail(
          "to skip padding, every attention must be of a sequence to itself, under the same mask; "
          "{} is not",
          node.name);
    }
    mask = node.input("mask");
  }
  if (mask < 0) fail("the graph has no attention whose mask tells what is padding");
  Packer(graph, target, mask).run();
  prune(graph);
}

}  // namespace opweld

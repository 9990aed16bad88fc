// A `quantize` moves into the `hadamard` before it; on a GPU, also into a norm or an attention, and
// past a max pool.
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// The attributes with which an operator does what a `quantize` or a `hadamard` does to its result.
std::optional<Attributes> quantization_of(const Editor& editor, const Node& node) {
  if (node.is("hadamard"))
    return node.attributes.at("to").data.empty() ? std::nullopt : std::optional(node.attributes);
  const GraphData::Value& scale = editor.value(node.input("scale"));
  if (!scale.is_constant() || !scale.operand.shape.empty()) return std::nullopt;
  return Attributes{{"to", node.attributes.at("to")},
                    {"output_scale", tensor_of(scale).to_vector<double>()[0]}};
}

Node with_attributes(Node node, const Attributes& attributes) {
  for (const auto& [name, value] : attributes) node.attributes[name] = value;
  return node;
}

Rule quantization_rule(std::string name, pattern::Term root,
                       Outcome (*rewrite)(const Match&, const Attributes&)) {
  return {std::move(name), std::move(root), [rewrite](const Match& match) {
            const std::optional<Attributes> quantization =
                quantization_of(match.editor, match.root);
            return quantization ? rewrite(match, *quantization) : Outcome();
          }};
}

Outcome into_hadamard(const Match& match, const Attributes& quantization) {
  return replace_if_as_fast(match.editor, match.root,
                            with_attributes(match.node("source"), quantization),
                            match.node("source"));
}

Outcome into_norm(const Match& match, const Attributes& quantization) {
  Editor& editor = match.editor;
  const Node& norm = match.node("source");
  if (!editor.target().is_cuda()) return {};
  if (editor.operand(match["source"]).dtype == f32) return declined("the norm is in f32");
  Node fused = with_attributes(norm, quantization);
  fused.definition = own_operator("rounded_norm");
  fused.attributes["centred"] = norm.is("layer_norm");
  fused.attributes["keeps_y"] = editor.of(match["source"]).size() > 1;
  if (!has_tuned_tactic(editor, fused)) return declined("the norm is too wide for one warp");
  fused.outputs.push_back(match.root.outputs[0]);
  editor.insert(norm, std::move(fused));
  return fired();
}

// The views that merge the heads then show the quantised result.
Outcome into_attention(const Match& match, const Attributes& quantization) {
  Editor& editor = match.editor;
  std::vector<Node> chain;
  while (chain.empty() || chain.back().is("reshape|transpose")) {
    const int value = (chain.empty() ? match.root : chain.back()).input("x");
    if (editor.source(value) == nullptr || editor.of(value).size() > 1) return {};
    chain.push_back(*editor.source(value));
  }
  if (!editor.target().is_cuda() || !chain.back().is("attention|packed_attention")) return {};
  chain.back() = with_attributes(chain.back(), quantization);
  if (chain.back().is("attention")) {
    chain.back().definition = own_operator("fused_attention");
    chain.back().inputs.push_back(-1);
  }
  for (std::size_t i = chain.size() - 1; i > 0; --i) {
    chain[i].outputs.clear();
    chain[i - 1].input("x") = editor.insert(match.root, chain[i]).outputs[0];
  }
  editor.replace(match.root, chain[0]);
  return fired();
}

// Quantising keeps numbers in order, so the larger image can have 8 bits too.
Outcome before_pool(const Match& match, const Attributes& quantization) {
  if (!match.editor.target().is_cuda() || quantization.at("output_scale").as<double>() <= 0)
    return {};
  const Node pool = match.node("pool");
  Writer writer(match.editor, match.root);
  const Expr steps =
      writer.call("quantize", {writer[pool.input("x")], writer[match.root.input("scale")]},
                  match.root.attributes);
  return writer.replace_with(steps.call("max_pool2d", pool.attributes));
}

}  // namespace

Rules quantization_rules() {
  using namespace pattern;
  return {
      quantization_rule("quantise in hadamard",
                        op("quantize", {{"x", once(op("hadamard").as("source"))}}), into_hadamard),
      quantization_rule("quantise in norm",
                        op("quantize|hadamard", {{"x", op("layer_norm|rms_norm").as("source")}}),
                        into_norm),
      quantization_rule(
          "quantise before pool",
          op("quantize",
             {{"x", once(op("max_pool2d", {{"x", once(op("conv2d|quantized_conv2d|relu"))}})
                             .as("pool"))}}),
          before_pool),
      quantization_rule("quantise in attention", op("quantize"), into_attention)};
}

}  // namespace opweld

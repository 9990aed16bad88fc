// A node whose results are known when the engine is built is replaced by them.
#include <algorithm>

#include "core/layout.hpp"
#include "graph/constants.hpp"
#include "opweld/pack.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// A result may outgrow its inputs by this much; a larger one is cheaper to compute than to store.
constexpr std::int64_t max_growth = 1 << 16;

Outcome fold(const Match& match) {
  Editor& editor = match.editor;
  const Node& node = match.root;
  if (!has_constant_results(editor.graph(), node)) return {};
  std::int64_t growth = 0;
  for (const int input : node.inputs)
    growth -= input < 0 ? 0 : volume(editor.operand(input).shape).value();
  for (const int output : node.outputs) growth += volume(editor.operand(output).shape).value();
  if (growth > max_growth) return declined("its result is far larger than its inputs");
  if (node.is("dequantize")) return declined("a GEMM may take its 8 bits as they are");
  const auto is_for_cpu = [](const TacticName& tactic) {
    return tactic.device != Device::Kind::cuda;
  };
  if (std::ranges::none_of(node.definition->schema().tactics, is_for_cpu) ||
      tactics_of(editor.graph(), node, target_of(Device::cpu())).empty()) {
    return declined("it has no CPU body");
  }
  const std::vector<Tensor> results = compute_constants(editor.graph(), node);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const GraphData::Value& old = editor.value(node.outputs[i]);
    editor.replace_value(node.outputs[i], editor.graph().add_value(constant_of(
                                              results[i], old.operand.dtype, old.name)));
  }
  return fired();
}

// Reading a shape is not reading data, so the tensor loses this reader.
Outcome fold_shapes(const Match& match) {
  Editor& editor = match.editor;
  const std::vector<int> outputs = match.root.outputs;
  if (!std::ranges::all_of(outputs, [&](int output) { return editor.operand(output).has_values; }))
    return {};
  if (!match.root.definition->signature(editor.graph().request_of(match.root)).constraints.empty())
    return declined("it has a rule on shapes to check");
  for (const int output : outputs)
    editor.replace_value(output, editor.graph().add_shape(editor.operand(output).values));
  return fired();
}

bool is_any_node(const Node&) { return true; }

}  // namespace

Rules view_folding_rules() {
  return {{"fold a view",
           pattern::node([](const Node& node) { return node.definition->schema().is_view(); }),
           fold}};
}

Rules folding_rules() {
  return {{"fold a shape", pattern::node(is_any_node), fold_shapes},
          {"fold constants", pattern::node(is_any_node), fold}};
}

}  // namespace opweld

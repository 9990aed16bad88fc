#include <algorithm>

#include "core/layout.hpp"
#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// A result may outgrow its inputs by this much; a larger one is cheaper to compute than to store.
constexpr std::int64_t max_growth = 1 << 16;

bool is_foldable(const GraphData& graph, const GraphData::Node& node) {
  std::int64_t growth = 0;
  for (const int input : node.inputs) {
    if (input < 0) continue;
    const GraphData::Value& value = graph.values[input];
    if (!value.is_constant() && !(value.operand.has_values && is_constant(value.operand.values))) {
      return false;
    }
    // A direct call has no way to pass a scale.
    if (value.operand.scale != 1) return false;
    growth -= volume(value.operand.shape).value();
  }
  for (const int output : node.outputs) {
    const Operand& operand = graph.values[output].operand;
    if (operand.has_values || !is_constant(operand.shape)) return false;
    growth += volume(operand.shape).value();
  }
  const auto is_for_cpu = [](const TacticName& tactic) {
    return tactic.device != Device::Kind::cuda;
  };
  return growth <= max_growth && !node.is("dequantize") &&
         std::ranges::any_of(node.definition->schema().tactics, is_for_cpu) &&
         !tactics_of(graph, node, target_of(Device::cpu())).empty();
}

// A copy that an in-place operator is free to change.
std::optional<Tensor> copy_of(const GraphData& graph, int input) {
  if (input < 0) return std::nullopt;
  const Operand& operand = graph.values[input].operand;
  const Extents shape = evaluate(operand.shape, {});
  if (!operand.has_values) {
    return tensor_of(graph.values[input]).converted(operand.dtype);
  }
  const Extents numbers = evaluate(operand.values, {});
  return Tensor::of<std::int64_t>(shape, {numbers.begin(), numbers.end()});
}

}  // namespace

void fold_constants(GraphData& graph) {
  std::erase_if(graph.nodes, [&](const GraphData::Node& node) {
    if (!is_foldable(graph, node)) return false;
    std::vector<std::optional<Tensor>> inputs;
    for (const int input : node.inputs) inputs.push_back(copy_of(graph, input));
    const std::vector<Tensor> results = Operator(node.definition)(inputs, node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) {
      GraphData::Value& value = graph.values[node.outputs[i]];
      value.parts = {results[i]};
      value.operand.is_constant = true;
    }
    return true;
  });
}

}  // namespace opweld

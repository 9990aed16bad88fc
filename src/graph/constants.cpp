#include "graph/constants.hpp"

#include "core/layout.hpp"
#include "opweld/builtins.hpp"

namespace opweld {
namespace {

std::optional<Tensor> tensor_for(const GraphData& graph, int input) {
  if (input < 0) return std::nullopt;
  const GraphData::Value& value = graph.values[input];
  if (value.operand.has_values) {
    const Extents numbers = evaluate(value.operand.values, {});
    return Tensor::of<std::int64_t>({std::ssize(numbers)}, {numbers.begin(), numbers.end()});
  }
  // An operator is free to change this copy.
  return tensor_of(value).converted(value.operand.dtype);
}

// A view shares the weight's memory, however that is aligned.
std::optional<Tensor> shared_view(const GraphData& graph, const GraphData::Node& node) {
  const GraphData::Value& source = graph.values[node.inputs[0]];
  if (source.parts.size() != 1) return std::nullopt;
  const Tensor& tensor = source.parts[0];
  Request request = graph.request_of(node);
  request.inputs[0].strides = to_shape(tensor.strides());
  const ResolvedTactic view = node.definition->tactics(request).at(0);
  if (!reads_in_place(request.inputs[0], view.operands[0])) return std::nullopt;
  const Operand& result = view.operands.back();
  return Tensor(tensor.buffer(), tensor.dtype(), evaluate(result.shape, {}),
                evaluate(result.strides, {}), tensor.offset() + view.view_offset.value());
}

}  // namespace

bool has_constant_results(const GraphData& graph, const GraphData::Node& node) {
  const auto is_known = [&](int input) {
    if (input < 0) return true;
    const GraphData::Value& value = graph.values[input];
    // A direct call has no way to pass a scale.
    return value.operand.scale == 1 &&
           (value.is_constant() || (value.operand.has_values && is_constant(value.operand.values)));
  };
  const auto has_extents = [&](int output) {
    return !graph.values[output].operand.has_values &&
           is_constant(graph.values[output].operand.shape);
  };
  return std::ranges::all_of(node.inputs, is_known) &&
         std::ranges::all_of(node.outputs, has_extents) &&
         !node.definition->schema().has(Trait::random) && !node.starts_block();
}

std::vector<Tensor> compute_constants(const GraphData& graph, const GraphData::Node& node) {
  if (node.is_builtin() && node.definition->schema().is_view()) {
    if (const std::optional<Tensor> view = shared_view(graph, node)) return {*view};
  }
  std::vector<std::optional<Tensor>> inputs;
  for (const int input : node.inputs) inputs.push_back(tensor_for(graph, input));
  // The listed built-ins remember how they ran.
  const bool is_listed = node.is_builtin() && !node.definition->schema().has(internal_trait);
  return (is_listed ? builtins().op(node.definition->name())
                    : from_state<Operator>(node.definition))(inputs, node.attributes);
}

std::optional<double> lone_number(const GraphData::Value& value) {
  if (!value.is_constant() || !identical(volume(value.operand.shape), 1)) return std::nullopt;
  return tensor_of(value).to_vector<double>()[0];
}

}  // namespace opweld

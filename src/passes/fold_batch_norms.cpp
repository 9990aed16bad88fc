#include <algorithm>
#include <cmath>

#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

bool has_constants(const GraphData& graph, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](int input) { return input < 0 || graph.values[input].is_constant(); });
}

Node folded(GraphData& graph, Node convolution, const Node& norm) {
  const auto numbers = [&](int value) {
    return tensor_of(graph.values[value]).to_vector<double>();
  };
  std::vector<double> scales = numbers(norm.inputs[1]);
  std::vector<double> shifts = numbers(norm.inputs[2]);
  const std::vector<double> means = numbers(norm.inputs[3]);
  const std::vector<double> variances = numbers(norm.inputs[4]);
  const std::vector<double> biases = convolution.inputs[2] < 0 ? std::vector<double>(scales.size())
                                                               : numbers(convolution.inputs[2]);
  for (std::size_t c = 0; c < scales.size(); ++c) {
    scales[c] /= std::sqrt(variances[c] + norm.attributes.at("epsilon").as<float>());
    shifts[c] += (biases[c] - means[c]) * scales[c];
  }

  const GraphData::Value weight = graph.values[convolution.inputs[1]];
  const Tensor scaled = tensor_of(weight).converted(f32);
  const Extents& shape = scaled.shape();
  const std::int64_t members = shape[0] / convolution.attributes.at("groups").as<std::int64_t>();
  const bool is_transposed = convolution.attributes.at("transposed").as<bool>();
  auto* next = scaled.view().as<float>();
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    for (std::int64_t j = 0; j < shape[1]; ++j) {
      const double scale = scales[is_transposed ? i / members * shape[1] + j : i];
      next = std::transform(next, next + shape[2] * shape[3], next,
                            [&](float value) { return value * scale; });
    }
  }
  convolution.inputs[1] = graph.add_value(constant_of(scaled, weight.operand.dtype, weight.name));
  convolution.inputs[2] =
      graph.add_value(constant_of(Tensor::of({std::ssize(shifts)}, shifts), weight.operand.dtype,
                                  graph.values[norm.inputs[2]].name));
  convolution.outputs = norm.outputs;
  return convolution;
}

}  // namespace

void fold_batch_norms(GraphData& graph, const Target& target) {
  const Fusion fusion(graph, target);
  for (Node& norm : graph.nodes) {
    const Node* convolution =
        norm.is("batch_norm") ? fusion.sole_source(norm.inputs[0], "conv2d") : nullptr;
    if (convolution == nullptr || convolution->inputs[3] >= 0 ||
        convolution->attributes.at("activation") != Attribute("none"))
      continue;
    if (has_constants(graph, *convolution) && has_constants(graph, norm))
      norm = folded(graph, *convolution, norm);
  }
  prune(graph);
}

}  // namespace opweld

// A batch norm moves into the weights of the convolution before it.
#include <algorithm>
#include <cmath>

#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

Node folded(GraphData& graph, Node convolution, const Node& norm) {
  const auto numbers = [&](int value) {
    return tensor_of(graph.values[value]).to_vector<double>();
  };
  std::vector<double> scales = numbers(norm.input("weight"));
  std::vector<double> shifts = numbers(norm.input("bias"));
  const std::vector<double> means = numbers(norm.input("mean"));
  const std::vector<double> variances = numbers(norm.input("variance"));
  const std::vector<double> biases = convolution.input("bias") < 0
                                         ? std::vector<double>(scales.size())
                                         : numbers(convolution.input("bias"));
  for (std::size_t c = 0; c < scales.size(); ++c) {
    scales[c] /= std::sqrt(variances[c] + norm.attributes.at("epsilon").as<float>());
    shifts[c] += (biases[c] - means[c]) * scales[c];
  }

  const GraphData::Value weight = graph.values[convolution.input("weight")];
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
  convolution.input("weight") =
      graph.add_value(constant_of(scaled, weight.operand.dtype, weight.name));
  convolution.input("bias") =
      graph.add_value(constant_of(Tensor::of({std::ssize(shifts)}, shifts), weight.operand.dtype,
                                  graph.values[norm.input("bias")].name));

  return convolution;
}

}  // namespace

Rules batch_norm_rules() {
  using namespace pattern;
  const Term convolution = op("conv2d", {{"weight", constant("filters")}, {"residual", omitted()}});
  const Term norm = op("batch_norm", {{"x", once(convolution.as("convolution"))},
                                      {"weight", constant("weight")},
                                      {"bias", constant("bias")},
                                      {"mean", constant("mean")},
                                      {"variance", constant("variance")}});
  return {{"batch norm into convolution", norm, [](const Match& match) {
             const Node& source = match.node("convolution");
             if (!is_bare_gemm(source)) return declined("the convolution has an activation");
             if (source.input("bias") >= 0 &&
                 !match.editor.value(source.input("bias")).is_constant())
               return declined("the convolution's bias is not a constant");
             match.editor.replace(match.root, folded(match.editor.graph(), source, match.root));
             return fired();
           }}};
}

}  // namespace opweld

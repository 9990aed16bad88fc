// A batch norm moves into the weights of the convolution before it. So does a constant factor or
// addend for each channel, which is how a frozen one is exported.
#include <algorithm>
#include <cmath>

#include "graph/editor.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// y = x * scale + shift, for each channel. No scales stand for ones.
struct ChannelAffine {
  std::vector<double> scales;
  std::vector<double> shifts;
};

std::vector<double> reals_in(const GraphData& graph, int value) {
  return tensor_of(graph.values[value]).to_vector<double>();
}

GraphData::Value scaled_filters(const GraphData& graph, const GraphData::Node& convolution,
                                const std::vector<double>& scales) {
  const GraphData::Value& weight = graph.values[convolution.input("weight")];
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
  return constant_of(scaled, weight.operand.dtype, weight.name);
}

Outcome fold_affine(const Match& match, ChannelAffine affine) {
  GraphData& graph = match.editor.graph();
  GraphData::Node convolution = match.node("convolution");
  int& bias = convolution.input("bias");
  if (!is_bare_gemm(convolution)) return declined("the convolution has an activation");
  if (bias >= 0 && !graph.values[bias].is_constant())
    return declined("the convolution's bias is not a constant");
  if (bias >= 0) {
    const std::vector<double> biases = reals_in(graph, bias);
    for (std::size_t c = 0; c < biases.size(); ++c)
      affine.shifts[c] += biases[c] * (affine.scales.empty() ? 1 : affine.scales[c]);
  }
  if (!affine.scales.empty())
    convolution.input("weight") =
        graph.add_value(scaled_filters(graph, convolution, affine.scales));
  bias = graph.add_value(constant_of(Tensor::of({std::ssize(affine.shifts)}, affine.shifts),
                                     graph.values[match["convolution"]].operand.dtype,
                                     graph.values[match["vector"]].name));
  match.editor.replace(match.root, std::move(convolution));
  return fired();
}

Outcome fold_batch_norm(const Match& match) {
  const GraphData& graph = match.editor.graph();
  ChannelAffine affine{reals_in(graph, match["weight"]), reals_in(graph, match["vector"])};
  const std::vector<double> means = reals_in(graph, match["mean"]);
  const std::vector<double> variances = reals_in(graph, match["variance"]);
  for (std::size_t c = 0; c < means.size(); ++c) {
    affine.scales[c] /= std::sqrt(variances[c] + match.root.attributes.at("epsilon").as<float>());
    affine.shifts[c] -= means[c] * affine.scales[c];
  }
  return fold_affine(match, std::move(affine));
}

Outcome fold_channel_numbers(const Match& match) {
  const Operand& y = match.editor.operand(match["convolution"]);
  const Operand& vector = match.editor.operand(match["vector"]);
  const bool is_by_channel = (vector.shape.size() == 3 || vector.shape.size() == 4) &&
                             identical(vector.shape.end()[-3], y.shape[1]) &&
                             identical(volume(vector.shape), y.shape[1]);
  if (!is_by_channel || vector.dtype != y.dtype) return {};
  const std::vector<double> numbers = reals_in(match.editor.graph(), match["vector"]);
  return fold_affine(match, match.root.is("add")
                                ? ChannelAffine{{}, numbers}
                                : ChannelAffine{numbers, std::vector<double>(numbers.size())});
}

}  // namespace

const GraphData::Node* convolution_under_norm(const Uses& uses, const GraphData::Node& node) {
  if (!node.is("batch_norm") || uses.sole_reader(node.input("x")) != &node) return nullptr;
  const GraphData::Node* before = uses.source(node.input("x"));
  return before != nullptr && before->is("conv2d") ? before : nullptr;
}

Rules batch_norm_rules() {
  using namespace pattern;
  const Term convolution = once(
      op("conv2d", {{"weight", constant("filters")}, {"residual", omitted()}}).as("convolution"));
  const Term norm = op("batch_norm", {{"x", convolution},
                                      {"weight", constant("weight")},
                                      {"bias", constant("vector")},
                                      {"mean", constant("mean")},
                                      {"variance", constant("variance")}});
  return {
      {"batch norm into convolution", norm, fold_batch_norm},
      {"factors into convolution", product(convolution, constant("vector")), fold_channel_numbers},
      {"addends into convolution", sum(convolution, constant("vector")), fold_channel_numbers}};
}

}  // namespace opweld

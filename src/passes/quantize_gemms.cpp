#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "builtins/row_math.hpp"
#include "core/convert.hpp"
#include "core/text.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

float scale_for(double largest, DType dtype) {
  return largest == 0 ? 1
                      : std::max(static_cast<float>(largest / (dtype == i8 ? 127 : 448)),
                                 std::numeric_limits<float>::min());
}

// int8 has a scale for each row of a weight. fp8 has the range to do with one, which is all that
// cuBLASLt takes; GEMMs of one input share it, so that they can be packed. A convolution always has
// one for each filter.
class Quantizer {
 public:
  Quantizer(GraphData& graph, const NodeTypes& types) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      if (!types.contains(node.name) || types.at(node.name) != f8e4m3 || node.is("conv2d"))
        continue;
      double& largest = largest_weights_[node.input("x")];
      for (const float value : rows_of(node)) largest = std::max<double>(largest, value);
    }
  }

  Node quantized(Node node, DType dtype, const InputRange& input) {
    const std::string layer = node.layer;
    const bool rotates =
        dtype == i8 && input.largest_rotated > 0 && input.largest_rotated < input.largest;
    const double range = rotates ? input.largest_rotated : input.largest;
    if (range == 0) {
      graph_.warnings.insert(
          formatted("the input of {} is 0 in every sample, so its range is a guess; give one with "
                    "EngineOptions::ranges",
                    node.name));
    }
    if (rotates) rotate(node);
    const bool is_by_row = dtype == i8 || node.is("conv2d");
    std::vector<float> scales =
        is_by_row ? rows_of(node)
                  : std::vector{static_cast<float>(largest_weights_[node.input("x")])};
    for (float& scale : scales) scale = scale_for(scale, dtype);
    std::vector<std::int64_t> column(graph_.values[node.input("weight")].operand.shape.size(), 1);
    column[0] = std::ssize(scales);
    const int weight_scale = is_by_row
                                 ? graph_.add_value(constant_of(Tensor::of(Extents(column), scales),
                                                                f32, layer + ".weight_scale"))
                                 : number(scales[0]);
    const int x = node.input("x");
    node.input("x") = rounded(layer, x, number(scale_for(range, dtype)), dtype);
    if (node.is("conv2d")) {
      images_[x] = node.input("x");
      convolved_.insert(node.outputs[0]);
    }
    node.input("weight") = rounded(layer, node.input("weight"), weight_scale, dtype);
    return node;
  }

  // A shortcut around convolutions of 8 bits reads the tensor that the first of them does, so that
  // it is stored only once, and narrow.
  void narrow_shortcut(Node& node) const {
    const auto narrow = [&](int& value) {
      if (const auto image = images_.find(value); image != images_.end()) value = image->second;
    };
    if (node.is("conv2d") && convolved_.contains(node.outputs[0])) narrow(node.input("residual"));
    for (int side = 0; side < 2 && node.is("add"); ++side) {
      if (convolved_.contains(node.inputs[1 - side])) narrow(node.inputs[side]);
    }
  }

 private:
  // A few channels of a transformer are tens of times larger than the rest, which then get a
  // handful of int8's steps. One rotation of both operands keeps their GEMM, and spreads those
  // channels out. fp8 would lose by it, since its steps are finer for small values.
  void rotate(Node& node) {
    const Attributes size{{"size", rotation_size(graph_, node)}};
    const GraphData::Value weight = graph_.values[node.input("weight")];
    const Tensor rotated = builtins().op("hadamard")({tensor_of(weight).converted(f32)}, size)[0];
    node.input("weight") =
        graph_.add_value(constant_of(rotated, weight.operand.dtype, weight.name));

    const auto [entry, is_new] = rotated_.try_emplace(node.input("x"));
    if (is_new) entry->second = graph_.append(node.layer, "hadamard", {node.input("x")}, size);
    node.input("x") = entry->second;
  }

  // The largest magnitude in each row of its weight.
  std::vector<float> rows_of(const Node& node) const {
    const GraphData::Value& weight = graph_.values[node.input("weight")];
    const std::vector<float> values = tensor_of(weight).to_vector<float>();
    std::vector<float> rows(weight.operand.shape[0].value());
    const std::size_t depth = values.size() / std::max<std::size_t>(rows.size(), 1);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!std::isfinite(values[i]))
        fail("{} is not finite, so it cannot be quantised", weight.name);
      rows[i / depth] = std::max(rows[i / depth], std::abs(values[i]));
    }
    return rows;
  }

  int number(float value) {
    const auto [entry, is_new] = numbers_.try_emplace(value);
    if (is_new)
      entry->second = graph_.add_value(constant_of(Tensor::of<float>({}, {value}), f32, "scale"));
    return entry->second;
  }

  int rounded(const std::string& layer, int value, int scale, DType dtype) {
    const auto [entry, is_new] = rounded_.try_emplace({value, scale, dtype});
    if (!is_new) return entry->second;
    const Attributes back{{"to", to_string(graph_.values[value].operand.dtype)}};
    const int steps = graph_.append(layer, "quantize", {value, scale}, {{"to", to_string(dtype)}});
    return entry->second = graph_.append(layer, "dequantize", {steps, scale}, back);
  }

  GraphData& graph_;
  std::map<int, double> largest_weights_;
  std::map<float, int> numbers_;
  std::map<int, int> rotated_;
  std::map<int, int> images_;  ///< The rounded form of each input of a convolution.
  std::set<int> convolved_;
  std::map<std::tuple<int, int, DType>, int> rounded_;
};

// The scales of x and of the weight as one, if that is a constant for each column of the result.
std::optional<Tensor> joined_scale(const GraphData::Value& x, const GraphData::Value& weight,
                                   std::size_t rank) {
  if (!x.is_constant() || !weight.is_constant() || volume(x.operand.shape).value() != 1)
    return std::nullopt;
  const Shape& shape = weight.operand.shape;
  if (!identical(volume(shape), shape.size() == rank ? shape[0] : 1)) return std::nullopt;
  std::vector<float> scales = tensor_of(weight).to_vector<float>();
  const float first = tensor_of(x).to_vector<float>()[0];
  for (float& scale : scales) scale *= first;
  return Tensor::of(scales.size() == 1 ? Extents{} : Extents{std::ssize(scales)}, scales);
}

// The GEMM of 8 bits has no residual, so that and the activation get nodes of their own.
Outcome split_residual(const Match& match) {
  Editor& editor = match.editor;
  Node bare = match.root;
  const int residual = std::exchange(bare.input("residual"), -1);
  const std::string activation = std::exchange(bare.attributes.at("activation"), "none").data;
  bare.outputs.clear();
  const std::vector addends{editor.insert(match.root, bare).outputs[0], residual};
  editor.replace(match.root,
                 activation == "none"
                     ? editor.graph().make_node(bare.layer, "add", addends, {})
                     : editor.graph().make_node(bare.layer, activation,
                                                {editor.add(match.root, "add", addends)}, {}));
  return fired();
}

// Whether the kernels of 8 bits take a convolution.
bool fills_vectors(const GraphData& graph, const Node& convolution) {
  const Shape& weight = graph.values[convolution.input("weight")].operand.shape;
  return convolution.attributes.at("groups").as<int>() == 1 &&
         !convolution.attributes.at("transposed").as<bool>() &&
         (weight[0] % 8 == 0 && weight[1] % 16 == 0).always();
}

Outcome as_quantized_gemm(const Match& match) {
  Editor& editor = match.editor;
  const std::optional<Tensor> scale =
      joined_scale(editor.value(match["x scale"]), editor.value(match["weight scale"]),
                   editor.operand(match["weight"]).shape.size());
  if (!scale) return declined("its scales are not one constant for each column");
  const bool convolves = match.root.is("conv2d");
  if (convolves && !fills_vectors(editor.graph(), match.root))
    return declined("it has groups, is transposed, or has too odd a number of channels");
  if (match.root.input("residual") >= 0) return split_residual(match);
  Node fused = match.root;
  fused.definition = own_operator(convolves ? "quantized_conv2d" : "quantized_linear");
  fused.inputs = {match["x"], match["weight"], match.root.input("bias"),
                  editor.graph().add_value(constant_of(*scale, f32, "scale"))};
  fused.attributes.erase("tf32");
  fused.attributes["to"] = match.node("wide x").attributes.at("to");
  return replace_if_as_fast(editor, match.root, fused, fused);
}

}  // namespace

bool is_quantizable(const GraphData& graph, const Node& node) {
  return (node.is("linear") || (node.is("conv2d") && fills_vectors(graph, node))) &&
         graph.values[node.input("weight")].is_constant();
}

std::int64_t rotation_size(const GraphData& graph, const Node& gemm) {
  if (gemm.is("conv2d")) return 1;
  return std::gcd(graph.values[gemm.input("weight")].operand.shape[1].value(), max_hadamard_size);
}

void quantize_gemms(GraphData& graph, const NodeTypes& types,
                    const std::vector<InputRange>& ranges) {
  Quantizer quantizer(graph, types);
  std::map<std::string, const InputRange*> by_node;
  for (const InputRange& range : ranges) by_node[range.node] = &range;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto range = by_node.find(node.name);
    if (types.contains(node.name) && range != by_node.end())
      node = quantizer.quantized(node, types.at(node.name), *range->second);
    quantizer.narrow_shortcut(node);
    graph.nodes.push_back(std::move(node));
  }
}

Rules quantized_gemm_rules() {
  using namespace pattern;
  const auto widened = [](const std::string& name) {
    return op("dequantize", {{"x", any(name)}, {"scale", any(name + " scale")}}).as("wide " + name);
  };
  return {{"GEMM of 8 bits",
           op("linear|conv2d", {{"x", widened("x")}, {"weight", widened("weight")}}),
           as_quantized_gemm}};
}

}  // namespace opweld

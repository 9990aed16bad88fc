// A transformer's first layer has no fused norm to read, and its last has none to measure. Kernels
// of their own, in each plan, would be two fifths of all the GEMMs that its build compiles.
#include "passes/neutral_norms.hpp"

#include <algorithm>

#include "builtins/builtins.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

class AlikeGemms {
 public:
  AlikeGemms(GraphData& graph, const std::vector<Node*>& gemms) : graph_(graph), gemms_(gemms) {}

  // `role` is x or residual.
  void read_norm_as(const std::string& role) const {
    const Node* model = usual_with(role + "_moments");
    if (model == nullptr) return;
    // Each span has a mean of 0 and a mean square of 1.
    std::vector<float> pairs(
        graph_.values[model->input(role + "_moments")].operand.shape.back().value());
    for (std::size_t i = 1; i < pairs.size(); i += 2) pairs[i] = 1;
    for (Node* gemm : gemms_) {
      if (has(*gemm, role + "_moments")) continue;
      as_normed(*gemm).input(role + "_moments") = constant(*gemm, pairs, f32);
      gemm->input(role + "_drift") = row_of(*gemm, 0);
      if (gemm->input("bias") < 0) gemm->input("bias") = gemm->input(role + "_drift");
      graph_.resolve(*gemm);
    }
  }

  void measure_norm() const {
    const Node* model = usual_with("norm_weight");
    if (model == nullptr) return;
    for (Node* gemm : gemms_) {
      if (has(*gemm, "norm_weight")) continue;
      as_normed(*gemm).input("norm_weight") = row_of(*gemm, 1);
      for (const char* name : {"span", "keeps_y"})
        gemm->attributes[name] = model->attributes.at(name);
      graph_.resolve(*gemm);
      if (model->attributes.at("keeps_y").as<bool>()) continue;
      // With weights of 1, `weighted` is y.
      std::swap(gemm->outputs[0], gemm->outputs[1]);
      graph_.resolve(*gemm);
    }
  }

 private:
  static bool has(const Node& gemm, const std::string& input) {
    return gemm.is("normed_linear") && gemm.input(input) >= 0;
  }

  // One that has the input, if at least half do.
  const Node* usual_with(const std::string& input) const {
    const auto has_it = [&](const Node* gemm) { return has(*gemm, input); };
    if (2 * std::ranges::count_if(gemms_, has_it) < std::ssize(gemms_)) return nullptr;
    return *std::ranges::find_if(gemms_, has_it);
  }

  int constant(const Node& gemm, const std::vector<float>& values, DType dtype) const {
    return graph_.add_value(
        constant_of(Tensor::of({std::ssize(values)}, values), dtype, gemm.layer + ".neutral"));
  }

  // A number for each of its columns.
  int row_of(const Node& gemm, float number) const {
    const Operand& weight = graph_.values[gemm.input("weight")].operand;
    return constant(gemm, std::vector(weight.shape[0].value(), number), weight.dtype);
  }

  GraphData& graph_;
  const std::vector<Node*>& gemms_;
};

// Equal for GEMMs whose kernels differ only by their norms.
std::string kind_of_gemm(const GraphData& graph, const Node& gemm) {
  return formatted("{} {} {} {} {}", graph.values[gemm.input("x")].operand,
                   graph.values[gemm.input("weight")].operand, gemm.input("residual") >= 0,
                   gemm.attributes.at("activation").as<std::string>(),
                   gemm.epilogue ? "with " + gemm.origin : "");
}

}  // namespace

Node& as_normed(Node& gemm) {
  if (gemm.is("linear")) {
    const std::size_t own = gemm.definition->schema().inputs.size();
    gemm.definition = own_operator("normed_linear");
    gemm.inputs.insert(gemm.inputs.begin() + own, gemm.definition->schema().inputs.size() - own,
                       -1);
    gemm.attributes.erase("tf32");
  }
  return gemm;
}

void add_neutral_norms(GraphData& graph, const std::set<Node*>& gemms) {
  std::map<std::string, std::vector<Node*>> kinds;
  for (Node* gemm : gemms) kinds[kind_of_gemm(graph, *gemm)].push_back(gemm);
  for (const auto& [kind, members] : kinds) {
    const AlikeGemms alike(graph, members);
    alike.read_norm_as("x");
    alike.read_norm_as("residual");
    alike.measure_norm();
  }
}

}  // namespace opweld

// With few rows, a norm's kernel costs half as much as a GEMM's, nearly all of it in starting.
// A norm leaves its work to the GEMMs around it, as normed_linear.hpp has it, unless
// - no GEMM makes its input, or anything but a GEMM's input or residual reads it;
// - one of them has many rows at the typical shapes, where the kernel costs less than the sharing;
// - one of them has computed weights, or a tensor in the caller's memory, which may be unaligned.
#include <algorithm>
#include <cmath>
#include <set>

#include "builtins/gemm/normed_linear.hpp"
#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

enum Input : std::size_t {
  x,
  weight,
  bias,
  residual,
  x_moments,
  x_drift,
  residual_moments,
  residual_drift,
  norm_weight,
  input_count
};

bool is_norm(const Node& node) { return node.is("layer_norm") || node.is("rms_norm"); }

class NormFuser {
 public:
  NormFuser(GraphData& graph, const Target& target)
      : graph_(graph), target_(target), fusion_(graph, target) {
    for (Node& node : graph.nodes) {
      for (const int input : node.inputs) readers_[input].insert(&node);
    }
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const GraphData::Port& port : *ports) ports_.insert(port.value);
    }
  }

  void run() {
    std::vector<Node*> norms;
    for (Node& node : graph_.nodes) {
      if (node.is("linear") && can_share(node)) sharers_.insert(&node);
      if (is_norm(node) && find_source(node)) norms.push_back(&node);
    }
    for (Node* norm : norms) {
      if (can_dissolve(*norm)) dissolve(*norm);
    }
  }

 private:
  bool has_constant_weights(const Node& node) const {
    return graph_.values[node.inputs[weight]].is_constant() &&
           (node.inputs[bias] < 0 || graph_.values[node.inputs[bias]].is_constant());
  }

  bool is_aligned(int value) const {
    if (ports_.contains(value)) return false;
    if (fusion_.source(value) == nullptr) return true;
    const Node& source = *fusion_.source(value);
    if (source.is("reshape") || source.is("transpose")) return is_aligned(source.inputs[0]);
    const Schema& schema = source.definition->schema();
    const auto position = std::ranges::find(source.outputs, value) - source.outputs.begin();
    return schema.aliased_input(position) < 0 && !is_view(graph_, source, target_);
  }

  bool has_few_rows(const Node& gemm) const try {
    return std::ranges::any_of(tactics_of(graph_, gemm, target_), [&](const auto& tactic) {
      return tactic.name == "hopper_few" && tactic.guard.evaluate(graph_.typical);
    });
  } catch (const Error&) {
    // Whether they are few depends on the data.
    return false;
  }

  bool can_share(const Node& gemm) const {
    return has_constant_weights(gemm) && has_few_rows(gemm) && is_aligned(gemm.inputs[x]) &&
           is_aligned(gemm.inputs[residual]) && is_aligned(gemm.outputs[0]);
  }

  // Whether the GEMM that makes `value` could add `addend` to it.
  bool can_add(int value, int addend) {
    const Node* gemm = fusion_.source(value);
    const Node* other = fusion_.source(addend);
    return readers_[value].size() == 1 && gemm->inputs[residual] < 0 &&
           gemm->attributes.at("activation") == Attribute("none") && is_aligned(addend) &&
           (other == nullptr || other < gemm) &&
           identical(graph_.values[value].operand.shape, graph_.values[addend].operand.shape);
  }

  // Whether a GEMM could make all that a norm reads. Its result is then the norm's x.
  bool find_source(Node& norm) {
    int& value = norm.inputs[x];
    int& addend = norm.inputs[residual];
    const auto fits = [&](int first, int second) {
      return sharers_.contains(fusion_.source(first)) && (second < 0 || can_add(first, second));
    };
    if (fits(addend, value)) std::swap(value, addend);
    if (!fits(value, addend)) return false;
    if (addend >= 0) takers_[&norm] = fusion_.source(value);
    return true;
  }

  bool can_dissolve(const Node& norm) {
    const auto shares = [&](Node* node) {
      return sharers_.contains(node) || (takers_.contains(node) && has_constant_weights(*node));
    };
    return !measuring_.contains(fusion_.source(norm.inputs[x])) && has_constant_weights(norm) &&
           has_moments(graph_.values[norm.outputs[0]].operand.shape.back().value()) &&
           !ports_.contains(norm.outputs[0]) &&
           std::ranges::all_of(readers_[norm.outputs[0]], shares);
  }

  // The GEMM that takes over a norm's residual; any other node as it is.
  Node& with_residual(Node& node) {
    if (!takers_.contains(&node)) return node;
    if (node.inputs[residual] >= 0)
      takers_[&node]->inputs[residual] = std::exchange(node.inputs[residual], -1);
    return *takers_[&node];
  }

  Node& normed(Node& gemm) {
    if (gemm.is("linear")) {
      gemm.definition = normed_linear();
      gemm.inputs.resize(input_count, -1);
      gemm.attributes.erase("tf32");
    }
    return gemm;
  }

  std::vector<float> numbers(int value, std::int64_t count) const {
    return value < 0 ? std::vector<float>(count)
                     : tensor_of(graph_.values[value]).to_vector<float>();
  }

  int constant(const Node& gemm, const char* name, const std::vector<float>& values) {
    return graph_.add_value(constant_of(Tensor::of({std::ssize(values)}, values),
                                        graph_.values[gemm.inputs[weight]].operand.dtype,
                                        layer_of(gemm) + name));
  }

  // The norm's weight and bias, through the GEMM's weight.
  void read_as_x(Node& gemm, const Node& norm, std::vector<float>& shifts) {
    const std::int64_t depth = graph_.values[gemm.inputs[weight]].operand.shape[1].value();
    const std::vector<float> matrix = numbers(gemm.inputs[weight], 0);
    const std::vector<float> factors = numbers(norm.inputs[weight], depth);
    const std::vector<float> addends = numbers(norm.inputs[bias], depth);
    std::vector<float> drifts(shifts.size());
    for (std::int64_t row = 0; row < std::ssize(shifts); ++row) {
      double drift = 0;
      double shift = shifts[row];
      for (std::int64_t i = 0; i < depth; ++i) {
        drift += matrix[row * depth + i] * factors[i];
        shift += matrix[row * depth + i] * addends[i];
      }
      drifts[row] = static_cast<float>(drift);
      shifts[row] = static_cast<float>(shift);
    }
    gemm.inputs[x_drift] = constant(gemm, ".drift", drifts);
  }

  void read_as_residual(Node& gemm, const Node& norm, std::vector<float>& shifts) const {
    const std::vector<float> addends = numbers(norm.inputs[bias], std::ssize(shifts));
    std::ranges::transform(shifts, addends, shifts.begin(), std::plus<>());
    gemm.inputs[residual_drift] = norm.inputs[weight];
  }

  void measure_for(Node& source, const Node& norm) {
    std::vector<float> factors = numbers(norm.inputs[weight], 0);
    float shrink = 1;
    for (const float factor : factors) {
      while (std::isfinite(factor) && std::abs(factor) * shrink > 1) shrink /= 2;
    }
    for (float& factor : factors) factor *= shrink;
    measuring_.insert(&source);
    source.inputs[norm_weight] = constant(source, ".norm_weight", factors);
    source.attributes["shrink"] = shrink;
    source.attributes["epsilon"] = norm.attributes.at("epsilon").as<float>() * shrink * shrink;
    source.attributes["centred"] = norm.is("layer_norm");
    source.attributes["keeps_y"] = readers_[norm.inputs[x]].size() > 1;
    graph_.resolve(source);
  }

  void dissolve(Node& norm) {
    with_residual(norm);
    Node& source = normed(*fusion_.source(norm.inputs[x]));
    measure_for(source, norm);
    for (Node* reader : readers_[norm.outputs[0]]) {
      Node& gemm = normed(with_residual(*reader));
      std::vector<float> shifts =
          numbers(gemm.inputs[bias], graph_.values[gemm.inputs[weight]].operand.shape[0].value());
      for (const Input input : {x, residual}) {
        if (gemm.inputs[input] != norm.outputs[0]) continue;
        gemm.inputs[input] = source.outputs[1];
        gemm.inputs[input == x ? x_moments : residual_moments] = source.outputs[2];
        input == x ? read_as_x(gemm, norm, shifts) : read_as_residual(gemm, norm, shifts);
      }
      gemm.inputs[bias] = constant(gemm, ".bias", shifts);
      graph_.resolve(gemm);
    }
  }

  GraphData& graph_;
  const Target& target_;
  Fusion fusion_;
  std::map<int, std::set<Node*>> readers_;
  std::set<int> ports_;
  std::set<Node*> sharers_;        ///< The GEMMs that can take a part.
  std::map<Node*, Node*> takers_;  ///< The one that can take each norm's residual.
  std::set<Node*> measuring_;      ///< The GEMMs that have a norm after them already.
};

}  // namespace

void fuse_norms(GraphData& graph, const Target& target) {
  if (target.architecture != 90 || std::ranges::none_of(graph.nodes, is_norm)) return;
  NormFuser(graph, target).run();
  prune(graph);
}

}  // namespace opweld

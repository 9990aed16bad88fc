// With few rows, a norm's kernel costs half as much as a GEMM's, nearly all of it in starting. With
// many, it is a pass over memory. A norm leaves its work to the GEMMs around it, as
// normed_linear.hpp has it, unless
// - no GEMM makes its input, or anything but a GEMM's input or residual reads it;
// - there are many rows, and the norm is narrow or its input has to be stored as well;
// - one of them has computed weights, or a tensor in the caller's memory, which may be unaligned.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "builtins/gemm/hopper_tiling.hpp"
#include "builtins/gemm/normed_linear.hpp"
#include "core/convert.hpp"
#include "core/text.hpp"
#include "device/cpu.hpp"
#include "operator/overflow.hpp"
#include "passes/formula_node.hpp"
#include "passes/layers.hpp"
#include "passes/neutral_norms.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// On many rows of a narrower norm, the GEMMs that read it have no time to spare behind their MMAs.
constexpr std::int64_t least_long_width = 512;
// From here on, a GEMM adds a residual in less time than a norm does.
constexpr std::int64_t streamed_rows = 4096;

bool is_norm(const Node& node) { return node.is("layer_norm|rms_norm"); }

// A row of a constant matrix of 16 bits, without converting the others.
std::vector<float> stored_row(const GraphData::Value& matrix, std::int64_t row) {
  auto part = matrix.parts.begin();
  for (; row >= part->shape()[0]; ++part) row -= part->shape()[0];
  const std::int64_t depth = part->shape()[1];
  std::vector<std::uint16_t> rounded(depth);
  std::vector<float> values(depth);
  const Run stored{rounded.data(), matrix.operand.dtype};
  convert_run(
      stored,
      {element_at(part->view(), row * part->strides()[0]), part->dtype(), part->strides()[1]},
      depth);
  convert_run({values.data(), f32}, stored, depth);
  return values;
}

// The length is a multiple of `short_span`. Sums in several lanes do not wait for each other.
float dot_product(const std::vector<float>& a, const std::vector<float>& b) {
  std::array<float, short_span> sums{};
  for (std::size_t start = 0; start < a.size(); start += sums.size()) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += a[start + i] * b[start + i];
  }
  return static_cast<float>(std::accumulate(sums.begin(), sums.end(), 0.0));
}

class NormFuser {
 public:
  // It changes nodes where they are, and `uses_` goes on describing the graph as it was.
  NormFuser(GraphData& graph, const Target& target, TypicalSize size, FoldedNorms& folded)
      : graph_(graph), target_(target), size_(size), folded_(folded), uses_(graph) {}

  void run() {
    std::vector<Node*> norms;
    for (Node& node : graph_.nodes) {
      if (node.is("linear") && can_share(node)) sharers_.insert(&node);
      if (is_norm(node) && try_assign_source(node)) norms.push_back(&node);
    }
    for (Node* norm : norms) {
      if (can_dissolve(*norm)) {
        dissolve(*norm);
      } else if (takers_.contains(norm) && typical_rows(*takers_[norm]) >= streamed_rows) {
        graph_.resolve(with_residual(*norm));
        graph_.resolve(*norm);
      }
    }
    add_neutral_norms(graph_, sharers_);
  }

 private:
  bool has_constant_weights(const Node& node) const {
    return graph_.values[node.input("weight")].is_constant() &&
           (node.input("bias") < 0 || graph_.values[node.input("bias")].is_constant());
  }

  bool is_aligned(int value) const {
    if (value < 0) return true;
    if (uses_.is_output(value)) return false;
    const Node* source = uses_.source(value);
    if (source == nullptr) return graph_.values[value].is_constant();
    if (source->is("reshape|transpose")) return is_aligned(source->input("x"));
    const Schema& schema = source->definition->schema();
    const auto position = std::ranges::find(source->outputs, value) - source->outputs.begin();
    return schema.aliased_input(position) < 0 && !schema.is_view();
  }

  const Operand& weight_of(const Node& gemm) const {
    return graph_.values[gemm.input("weight")].operand;
  }

  // Rows that depend on the data count as many as they can be.
  std::int64_t typical_rows(const Node& gemm) const {
    const Shape& shape = graph_.values[gemm.input("x")].operand.shape;
    return static_cast<std::int64_t>(
        std::min(typical_volume(graph_, {shape.begin(), shape.end() - 1}), 1e9));
  }

  bool has_few_rows(const Node& gemm) const {
    return HopperProblem(weight_of(gemm), target_).best_in_one_wave(typical_rows(gemm)).has_value();
  }

  // 0 if there is none.
  std::int64_t span_for(const Node& norm) const {
    const Node& source = *uses_.source(norm.input("x"));
    const auto is_small = [&](Node* reader) {
      return has_few_rows(takers_.contains(reader) ? *takers_.at(reader) : *reader);
    };
    if (has_few_rows(source) && std::ranges::all_of(readers_of(norm.outputs[0]), is_small))
      return short_span;
    if (weight_of(source).shape[0].value() < least_long_width ||
        readers_of(norm.input("x")).size() > 1)
      return 0;
    return HopperProblem(weight_of(source), target_).best_long_span(typical_rows(source), size_);
  }

  bool can_share(const Node& gemm) const {
    return has_constant_weights(gemm) && weight_of(gemm).dtype != f32 &&
           suits_hopper(weight_of(gemm), target_) && is_aligned(gemm.outputs[0]) &&
           std::ranges::all_of(gemm.inputs, [&](int input) { return is_aligned(input); });
  }

  // In the order in which they run.
  std::set<Node*> readers_of(int value) const {
    std::set<Node*> readers;
    for (const Use& use : uses_.of(value)) readers.insert(use.node);
    return readers;
  }

  // Whether the GEMM that makes `value` could add `addend` to it.
  bool can_add(int value, int addend) const {
    const Node* gemm = uses_.source(value);
    const Node* other = uses_.source(addend);
    return readers_of(value).size() == 1 && gemm->input("residual") < 0 && is_aligned(addend) &&
           (other == nullptr || other < gemm) &&
           identical(graph_.values[value].operand.shape, graph_.values[addend].operand.shape);
  }

  // Returns whether one GEMM could make all that a norm reads. If so, it makes that GEMM's result
  // the norm's x, and notes that the GEMM is to add the residual.
  bool try_assign_source(Node& norm) {
    int& value = norm.input("x");
    int& addend = norm.input("residual");
    const auto fits = [&](int first, int second) {
      return sharers_.contains(uses_.source(first)) && is_bare_gemm(*uses_.source(first)) &&
             (second < 0 || can_add(first, second));
    };
    if (fits(addend, value)) std::swap(value, addend);
    if (!fits(value, addend)) return false;
    if (addend >= 0) takers_[&norm] = uses_.source(value);
    return true;
  }

  bool can_dissolve(const Node& norm) const {
    const auto shares = [&](Node* node) {
      if (sharers_.contains(node)) {
        // An epilogue's operand has to be the norm's result itself.
        const std::span operands =
            std::span(node->inputs).last(node->epilogue ? node->epilogue->operands : 0);
        return std::ranges::count(operands, norm.outputs[0]) == 0;
      }
      return (takers_.contains(node) && has_constant_weights(*node));
    };
    return !measuring_.contains(uses_.source(norm.input("x"))) && has_constant_weights(norm) &&
           has_moments(graph_.values[norm.outputs[0]].operand.shape.back().value()) &&
           std::ranges::all_of(readers_of(norm.outputs[0]), shares) && span_for(norm) > 0;
  }

  // The GEMM that takes over a norm's residual; any other node as it is.
  Node& with_residual(Node& node) {
    if (!takers_.contains(&node)) return node;
    if (node.input("residual") >= 0)
      takers_[&node]->input("residual") = std::exchange(node.input("residual"), -1);
    return *takers_[&node];
  }

  std::vector<float> numbers(int value, std::int64_t count) const {
    return value < 0 ? std::vector<float>(count)
                     : tensor_of(graph_.values[value]).to_vector<float>();
  }

  int constant(const Node& gemm, const char* name, const std::vector<float>& values) {
    const double limit = overflow_limit(weight_of(gemm).dtype);
    if (std::ranges::any_of(values,
                            [&](float x) { return std::isfinite(x) && std::abs(x) >= limit; })) {
      fail("{}: with the norm before it, {}; give EngineOptions::keep the glob '{}'", gemm.name,
           overflow_refusal, glob_for(gemm));
    }
    return graph_.add_value(constant_of(Tensor::of({std::ssize(values)}, values),
                                        weight_of(gemm).dtype, gemm.layer + name));
  }

  FoldedNorm fold(const Node& norm, const GraphData::Value& weight) const {
    const std::int64_t columns = weight.operand.shape[0].value();
    const std::int64_t depth = weight.operand.shape[1].value();
    const std::vector<float> factors = numbers(norm.input("weight"), depth);
    const std::vector<float> addends = numbers(norm.input("bias"), depth);
    FoldedNorm folded{std::vector<float>(columns), std::vector<float>(columns)};
    for_each_in_parallel(columns, [&](std::int64_t row) {
      const std::vector<float> weights = stored_row(weight, row);
      folded.drifts[row] = dot_product(weights, factors);
      folded.shifts[row] = dot_product(weights, addends);
    });
    return folded;
  }

  void read_as_x(Node& gemm, const Node& norm, std::vector<float>& shifts) {
    const int weight = gemm.input("weight");
    FoldedNorm& folded = folded_[{norm.input("weight"), norm.input("bias"), weight}];
    if (folded.drifts.empty()) folded = fold(norm, graph_.values[weight]);
    std::ranges::transform(shifts, folded.shifts, shifts.begin(), std::plus<>());
    gemm.input("x_drift") = constant(gemm, ".drift", folded.drifts);
  }

  void read_as_residual(Node& gemm, const Node& norm, std::vector<float>& shifts) const {
    const std::vector<float> addends = numbers(norm.input("bias"), std::ssize(shifts));
    std::ranges::transform(shifts, addends, shifts.begin(), std::plus<>());
    gemm.input("residual_drift") = norm.input("weight");
  }

  void measure_for(Node& source, const Node& norm) {
    std::vector<float> factors = numbers(norm.input("weight"), 0);
    float shrink = 1;
    for (const float factor : factors) {
      while (std::isfinite(factor) && std::abs(factor) * shrink > 1) shrink /= 2;
    }
    for (float& factor : factors) factor *= shrink;
    measuring_.insert(&source);
    source.input("norm_weight") = constant(source, ".norm_weight", factors);
    source.attributes["span"] = span_for(norm);
    source.attributes["shrink"] = shrink;
    source.attributes["epsilon"] = norm.attributes.at("epsilon").as<float>() * shrink * shrink;
    source.attributes["centred"] = norm.is("layer_norm");
    source.attributes["keeps_y"] = readers_of(norm.input("x")).size() > 1;
    graph_.resolve(source);
  }

  void dissolve(Node& norm) {
    with_residual(norm);
    Node& source = as_normed(*uses_.source(norm.input("x")));
    measure_for(source, norm);
    for (Node* reader : readers_of(norm.outputs[0])) {
      Node& gemm = as_normed(with_residual(*reader));
      std::vector<float> shifts = numbers(gemm.input("bias"), weight_of(gemm).shape[0].value());
      for (const std::string role : {"x", "residual"}) {
        if (gemm.input(role) != norm.outputs[0]) continue;
        gemm.input(role) = source.outputs[1];
        gemm.input(role + "_moments") = source.outputs[2];
        if (role == "x") {
          read_as_x(gemm, norm, shifts);
        } else {
          read_as_residual(gemm, norm, shifts);
        }
      }
      gemm.input("bias") = constant(gemm, ".bias", shifts);
      graph_.resolve(gemm);
    }
  }

  GraphData& graph_;
  const Target& target_;
  TypicalSize size_;
  FoldedNorms& folded_;
  Uses uses_;
  std::set<Node*> sharers_;        ///< The GEMMs that can take a part.
  std::map<Node*, Node*> takers_;  ///< The one that can take each norm's residual.
  std::set<Node*> measuring_;      ///< The GEMMs that have a norm after them already.
};

}  // namespace

void fuse_norms(GraphData& graph, const Target& target, TypicalSize size, FoldedNorms& folded) {
  if (target.architecture != 90 || std::ranges::none_of(graph.nodes, is_norm)) return;
  NormFuser(graph, target, size, folded).run();
  prune(graph);
}

}  // namespace opweld

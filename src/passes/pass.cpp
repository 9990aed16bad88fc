#include <cstdlib>

#include "passes/passes.hpp"

namespace opweld {

void run_pass(GraphData& graph, std::string name, const std::function<void()>& body) {
  static const bool verifies = std::getenv("OPWELD_VERIFY_PASSES") != nullptr;
  if (graph.trace) graph.trace->passes.push_back({std::move(name)});
  body();
  if (verifies) verify_graph(graph);
  if (graph.trace) graph.trace->passes.back().graph = to_string(graph);
}

void run_pass(GraphData& graph, const Target& target, std::string name,
              std::initializer_list<Rules> groups) {
  Rules rules;
  for (const Rules& group : groups) rules.insert(rules.end(), group.begin(), group.end());
  const auto may_fire = [&](const Rule& rule) {
    return std::ranges::any_of(graph.nodes, std::cref(rule.root.takes));
  };
  run_pass(graph, std::move(name), [&] {
    if (std::ranges::any_of(rules, may_fire)) Editor(graph, target).apply(rules);
  });
}

namespace {

Rules recovery_rules() {
  Rules rules;
  for (const Rules& group : {view_folding_rules(), view_rules(), cast_rules(), matmul_rules(),
                             zero_point_rules(), norm_rules(), gelu_rules(), attention_rules()})
    rules.insert(rules.end(), group.begin(), group.end());
  return rules;
}

}  // namespace

void recover_operators(GraphData& graph) { run_pass(graph, {}, "recovery", {recovery_rules()}); }

GraphData with_linears(GraphData graph) {
  run_pass(graph, {}, "linears", {recovery_rules(), einsum_rules(), convolution_rules()});
  return graph;
}

void fuse(GraphData& graph, const Target& target) {
  run_pass(graph, target, "patches", {patch_rules(), activation_rules()});
  if (target.is_cuda())
    run_pass(graph, target, "widths", {group_rules(), window_rules(), width_rules()});
  run_pass(graph, target, "norm-addends", {norm_addend_rules()});
  run_pass(graph, target, "gemm-addends", {gemm_addend_rules()});
  run_pass(graph, target, "quantisers", {quantization_rules()});
  run_pass(graph, target, "pointwise", {pointwise_rules()});
  if (target.is_cuda()) {
    run_pass(graph, target, "scores", {scored_attention_rules(), score_rules()});
    run_pass(graph, target, "heads", {head_rules()});
  }
  run_pass(graph, target, "epilogues", {epilogue_rules()});
  if (target.is_cuda()) run_pass(graph, target, "pixels", {pixel_rules()});
  run_pass(graph, target, "packing", {packing_rules()});
}

void fuse_for_sizes(GraphData& graph, const Target& target, TypicalSize size, FoldedNorms& folded) {
  run_pass(graph, "norms", [&] { fuse_norms(graph, target, size, folded); });
  run_pass(graph, target, "formulas", {formula_rules()});
}

}  // namespace opweld

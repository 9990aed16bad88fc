// On a GPU, the formulas that make an attention's bias move into its kernel, as far back as that
// costs the least. A window or ALiBi then needs no tensor, and a relative bias only its table. A
// bias that takes much arithmetic is still made once, and read by every layer.
#include "builtins/attention/attention_problem.hpp"
#include "codegen/indices.hpp"
#include "core/dim/dim_node.hpp"
#include "passes/passes.hpp"
#include "passes/scores/scores.hpp"

namespace opweld {
namespace {

bool varies_by_query_and_key(const Instruction& load) {
  return uses_any_axis(load.index, {2}) && uses_any_axis(load.index, {3});
}

// Roughly, the additions that one score is worth.
double cost_of_scores(const Editor& editor, const Scores& scores) {
  const GraphData& graph = editor.graph();
  Formula formula = scores.form.formula();
  formula.loops->reduced = {3};
  const std::vector<bool> varies = varying_in_row(formula);
  double cost = 0;
  for (std::size_t i = 0; i < varies.size(); ++i) {
    const Instruction& step = formula.instructions[i];
    // What is the same for all keys is computed once for a query.
    cost += facts_of(step.opcode).cost * (varies[i] ? 1 : 0.01);
    if (step.opcode == Opcode::index && varies[i])
      cost += static_cast<double>(DimNode::of(step.index[0])->size) / 3;
    // Positions in a tensor have 64 bits, and so would the arithmetic on them.
    if (step.opcode == Opcode::load && step.dtype == i64 && varies[i]) cost += 8;
    if (step.opcode != Opcode::load || !varies_by_query_and_key(step)) continue;
    const int value = scores.form.inputs[step.integer];
    const Operand& tensor = editor.operand(value);
    const double elements = typical_volume(graph, tensor.shape);
    const double share = elements / typical_volume(graph, scores.extents());
    const bool is_matrix =
        elements >= typical_volume(graph, {scores.extents()[2], scores.extents()[3]});
    const bool is_made_for_this = editor.source(value) != nullptr && editor.of(value).size() == 1;
    const double passes =
        (elements * size_of(tensor.dtype) > 32e6 ? 1 : share) + (is_made_for_this ? 2 * share : 0);
    cost += is_matrix ? size_of(tensor.dtype) * (6 + 12 * passes) : 4;
  }
  return cost;
}

// The formula that makes an input, if it may move. One with a single row or column is cheap to
// read, so it moves only if it is a view, or arithmetic on positions.
std::optional<FormulaNode> movable_source(const Editor& editor, const Scores& scores, int value) {
  const GraphData::Node* source = editor.source(value);
  std::optional<FormulaNode> made =
      source != nullptr ? FormulaNode::of(editor, *source) : std::nullopt;
  if (!made || !made->can_be_substituted() || made->formula().has(Opcode::refuse_nan))
    return std::nullopt;
  const std::vector<const Instruction*> loads = scores.form.loads_of(value);
  const auto is_direct = [&](const Instruction* load) {
    return load->operands.empty() && (load->when.always() || !made->formula().has(Opcode::checked));
  };
  const auto is_matrix = [](const Instruction* load) { return varies_by_query_and_key(*load); };
  const bool is_worthwhile = std::ranges::any_of(loads, is_matrix) ||
                             source->definition->schema().is_view() ||
                             !is_float(editor.operand(value).dtype);
  return is_worthwhile && std::ranges::all_of(loads, is_direct) ? made : std::nullopt;
}

// Takes in the last node that may move. Returns whether there was one.
bool absorb_a_source(const Editor& editor, Scores& scores) try {
  std::optional<FormulaNode> latest;
  for (const int value : scores.form.inputs) {
    if (latest && !editor.precedes(editor.source(latest->outputs[0]), editor.source(value)))
      continue;
    if (auto made = movable_source(editor, scores, value)) latest = std::move(made);
  }
  if (latest) scores.form = substituted(editor.graph(), *latest, scores.form);
  return latest && excess_of(scores.form).empty();
} catch (const Error&) {
  // Its indices are too large or too deep for a Dim.
  return false;
}

Outcome fuse_scores(const Match& match) {
  constexpr int most_nodes = 64;
  Editor& editor = match.editor;
  if (!suits_tensor_cores(editor.operand(match.root.input("q")).shape[3],
                          editor.target().architecture))
    return {};
  Scores scores = Scores::of(editor.graph(), match.root);
  if (scores.form.formula().instructions.size() == 1) return {};
  std::optional<Scores> best;
  double least = cost_of_scores(editor, scores) - 0.5;
  for (int taken = 0; taken == 0 || (taken < most_nodes && absorb_a_source(editor, scores));
       ++taken) {
    simplify_indices(editor.graph(), scores);
    Scores candidate = scores;
    separate_masks(editor.graph(), candidate);
    if (const double cost = cost_of_scores(editor, candidate); cost < least) {
      least = cost;
      best = std::move(candidate);
    }
  }
  if (!best) return declined("reading its bias costs less than computing it in the kernel");
  best->install(editor, match.root);
  return fired();
}

}  // namespace

Rules score_rules() {
  return {{"formula into scores", pattern::op("attention|fused_attention"), fuse_scores}};
}

}  // namespace opweld

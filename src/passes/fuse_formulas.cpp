// Two formulas become one in either of two ways.
//
// A map is *substituted* into the formula that reads it, at whatever index that reads. That needs
// it to be cheap if its elements would be computed several times, and to have no other reader
// unless it reads no tensor itself.
//
// Otherwise the two are *merged* if they can run on the same loops, with each element read where
// it is made or in the same row. That is how reductions join their neighbours, and how a value that
// others read too is stored on the way.
#include "codegen/indices.hpp"
#include "core/text.hpp"
#include "passes/formula_node.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

enum class Reach { pointwise, everything };

// Why a producer cannot be substituted; empty if it can.
std::string substitution_obstacle(const Editor& editor, const FormulaNode& producer,
                                  const FormulaNode& consumer) {
  const Formula& formula = producer.formula();
  const Shape& extents = producer.loops().extents;
  const bool can_fault = formula.has(Opcode::checked) || formula.has(Opcode::refuse_nan);
  if (!producer.is_map()) return "it reduces, and its results are not read where they are made";
  if (!producer.can_be_substituted()) return "its loops are not those of its results";
  double repeats = 0;
  for (std::size_t i = 0; i < producer.outputs.size(); ++i) {
    double own = 0;
    for (const Instruction* load : consumer.loads_of(producer.outputs[i])) {
      if (!load->operands.empty()) return "it is read at an index that comes from the data";
      if (can_fault && !load->when.always())
        return "it can raise an error, and only a part of it is read";
      const double share = typical_volume(editor.graph(), consumer.loops().extents) /
                           typical_volume(editor.graph(), extents);
      // A load with a condition, as a concat's is, reads each element at most once in a map.
      own += load->when.always() || !consumer.is_map() ? share : std::min(share, 1.0);
    }
    repeats = std::max(repeats, own);
  }
  int cost = -facts_of(Opcode::load).cost;
  for (const Instruction& step : formula.instructions) cost += facts_of(step.opcode).cost;
  const bool is_worthwhile = cost <= 4 || (repeats - 1) * cost <= 32;
  return is_worthwhile ? ""
                       : formatted("each of its elements would be computed {:.0f} times", repeats);
}

// The CPU keeps no row between two passes over it, so a reader of a reduction's result would
// compute again whatever else it reads of the same formula.
bool would_repeat_work(const Editor& editor, const FormulaNode& producer,
                       const FormulaNode& consumer) {
  constexpr int cost_of_memory = 32;
  if (editor.target().is_cuda() || producer.is_map()) return false;
  const std::vector<Instruction>& instructions = producer.formula().instructions;
  std::vector<int> read;
  for (std::size_t i = 0; i < producer.outputs.size(); ++i) {
    if (!consumer.loads_of(producer.outputs[i]).empty())
      read.push_back(producer.formula().results[i]);
  }
  const std::vector<bool> is_needed = needed_for(
      instructions, read, [](const Instruction& step) { return is_reduction(step.opcode); });
  const std::vector<bool> varies = varying_in_row(producer.formula());
  int cost = 0;
  bool waits = false;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    cost += is_needed[i] && varies[i] ? facts_of(instructions[i].opcode).cost : 0;
    waits |= is_needed[i] && is_reduction(instructions[i].opcode);
  }
  return waits && cost > cost_of_memory;
}

// A merged node can run where the consumer did, or else where the producer did; or nowhere.
const Node* place_for(const Editor& editor, const Node& producer, const Node& consumer) {
  const auto is_read_late = [&](int value) {
    return std::ranges::all_of(editor.of(value), [&](const Use& use) {
      return use.node == &consumer || editor.precedes(&consumer, use.node);
    });
  };
  if (std::ranges::all_of(producer.outputs, is_read_late)) return &consumer;
  const auto is_made_early = [&](int value) {
    return editor.source(value) == &producer || editor.precedes(editor.source(value), &producer);
  };
  return std::ranges::all_of(consumer.inputs, is_made_early) ? &producer : nullptr;
}

// The joined node is named after `reader`, and stands for the operators of both.
Outcome install(Editor& editor, const FormulaNode& fused, const Node& place, const Node& source,
                const Node& reader) {
  if (std::string excess = excess_of(fused); !excess.empty()) return declined(std::move(excess));
  std::vector<std::string> operators = split(operators_in(source), '+');
  for (const std::string& name : split(operators_in(reader), '+')) {
    if (std::ranges::count(operators, name) == 0) operators.push_back(name);
  }
  Node joined = fused.to_node(reader);
  // A lower precision adds casts, which would only clutter the list.
  std::erase(operators, "opweld::cast");
  joined.origin = join(operators, "+");
  editor.insert(place, std::move(joined));
  return fired();
}

Outcome join_pair(Editor& editor, const Node& source, const FormulaNode& producer,
                  const Node& reader, const FormulaNode& consumer, Reach reach) {
  std::vector<int> kept;
  std::ranges::copy_if(producer.outputs, std::back_inserter(kept), [&](int value) {
    return !editor.of(value).empty() && editor.sole_reader(value) != &reader;
  });
  const bool is_view = source.definition->schema().is_view();
  const auto is_number = [&](int value) { return lone_number(editor.value(value)).has_value(); };
  const std::string obstacle =
      kept.empty() || is_view || std::ranges::all_of(producer.inputs, is_number)
          ? substitution_obstacle(editor, producer, consumer)
          : "it is read elsewhere too";
  if (obstacle.empty())
    return install(editor, substituted(editor.graph(), producer, consumer), reader, source, reader);
  if (reach == Reach::pointwise || is_view) return declined(obstacle);
  if (would_repeat_work(editor, producer, consumer))
    return declined("its work would be done twice");
  const std::optional<FormulaNode> both = merged(editor.graph(), producer, consumer, kept);
  if (!both) return declined(obstacle);
  const Node* place = place_for(editor, source, reader);
  return place != nullptr ? install(editor, *both, *place, source, reader)
                          : declined("another node runs between the two, and reads it");
}

Outcome absorb_an_input(const Match& match, Reach reach) {
  Editor& editor = match.editor;
  // A view is free unless its result has to be copied out.
  if (match.root.definition->schema().is_view() &&
      (reach == Reach::pointwise || !editor.is_output(match.root.outputs[0])))
    return {};
  const auto as_formula = [&](const Node& node) {
    const bool is_in_reach =
        reach == Reach::everything || node.definition->schema().is_elementwise_formula();
    std::optional<FormulaNode> own = is_in_reach ? FormulaNode::of(editor, node) : std::nullopt;
    return own && (reach == Reach::everything || own->as_pointwise(editor.graph())) ? own
                                                                                    : std::nullopt;
  };
  const std::optional<FormulaNode> consumer = as_formula(match.root);
  if (!consumer) return {};
  Outcome outcome;
  for (const int input : consumer->inputs) {
    const Node* source = editor.source(input);
    const std::optional<FormulaNode> producer =
        source != nullptr ? as_formula(*source) : std::nullopt;
    if (!producer) continue;
    outcome = join_pair(editor, *source, *producer, match.root, *consumer, reach);
    if (outcome.has_fired) return outcome;
    outcome.reason = formatted("{} stays apart: {}", source->name, outcome.reason);
  }
  // Extents and small exponents have become a part of its formula.
  const auto is_absorbed = [&](int input) {
    return input >= 0 && std::ranges::count(consumer->inputs, input) == 0;
  };
  const bool has_shape_input = std::ranges::count(match.root.definition->schema().inputs,
                                                  InputSchema::Kind::shape, &InputSchema::kind) > 0;
  if (has_shape_input || std::ranges::none_of(match.root.inputs, is_absorbed)) return outcome;
  return install(editor, *consumer, match.root, match.root, match.root);
}

Rule joining(std::string name, Reach reach) {
  const auto is_formula = [](const Node& node) { return node.definition->schema().is_formula(); };
  return {std::move(name), pattern::node(is_formula),
          [reach](const Match& match) { return absorb_an_input(match, reach); }};
}

}  // namespace

Rules pointwise_rules() { return {joining("join pointwise formulas", Reach::pointwise)}; }

Rules formula_rules() { return {joining("join formulas", Reach::everything)}; }

void inline_formulas(GraphData& graph) {
  for (Node& node : graph.nodes) {
    if (node.is_builtin() || !is_fusible(node.definition->schema())) continue;
    node.attributes = fused_form(graph, node).attributes();
    node.attributes["origin"] = node.origin = node.definition->name();
    node.definition = own_operator("fused");
  }
}

}  // namespace opweld

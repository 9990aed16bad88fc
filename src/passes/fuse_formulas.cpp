// Two formulas become one in either of two ways.
//
// A map is *substituted* into the formula that reads it, at whatever index that reads. That needs
// it to be cheap if its elements would be computed several times, and to have no other reader
// unless it reads no tensor itself.
//
// Otherwise the two are *merged* if they can run on the same loops, with each element read where
// it is made. That is how reductions join their neighbours, and how a value that others read too is
// stored on the way.
#include "codegen/indices.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "passes/formula_node.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

enum class Reach { pointwise, everything };

constexpr std::size_t max_formula_inputs = 24;
constexpr std::size_t max_formula_outputs = 8;
constexpr std::size_t max_instructions = 400;
constexpr std::int64_t max_index_parts = 2000;
// Substitution multiplies the sizes of two indices and adds their depths, and the result must still
// be a Dim.
constexpr std::int64_t max_parts_of_one_index = 120;
constexpr std::size_t max_reductions = 8;

// Why one kernel cannot hold it; empty if one can.
std::string excess_of(const FormulaNode& node) {
  const std::vector<Instruction>& instructions = node.formula().instructions;
  if (node.inputs.size() > max_formula_inputs || node.outputs.size() > max_formula_outputs)
    return "the kernel would take too many tensors";
  if (instructions.size() > max_instructions ||
      std::cmp_greater(std::ranges::count_if(instructions, is_reduction, &Instruction::opcode),
                       max_reductions)) {
    return "the kernel would be too long";
  }
  std::int64_t parts = 0;
  std::int64_t most = 0;
  for_each_index(node.formula(), [&](const Dim& dim) {
    const std::int64_t own = dim.is_constant() ? 0 : DimNode::of(dim)->size;
    parts += own;
    most = std::max(most, own);
  });
  return parts > max_index_parts || most > max_parts_of_one_index
             ? "its indices would be too intricate"
             : "";
}

double typical_volume(const GraphData& graph, const Shape& shape) {
  const auto typical = [&](const Dim& symbol) {
    return graph.typical.find(symbol_name(symbol)).value_or(symbol.max());
  };
  double count = 1;
  for (const Dim& extent : shape)
    count *= static_cast<double>(std::max<std::int64_t>(substitute(extent, typical).value(), 1));
  return count;
}

// Why a producer cannot be substituted; empty if it can.
std::string substitution_obstacle(const Editor& editor, const FormulaNode& producer,
                                  const FormulaNode& consumer) {
  const Formula& formula = producer.formula();
  const Shape& extents = producer.loops().extents;
  const bool can_fault = formula.has(Opcode::checked) || formula.has(Opcode::refuse_nan);
  if (!producer.is_map()) return "it reduces, and its results are not read where they are made";
  double repeats = 0;
  for (std::size_t i = 0; i < producer.outputs.size(); ++i) {
    const Destination& to = producer.loops().destinations[i];
    if (!identical(to.shape, extents) || !identical(to.index, axis_symbols(extents)))
      return "its loops are not those of its results";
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

Outcome install(Editor& editor, const FormulaNode& fused, const Node& place, const Node& model) {
  if (std::string excess = excess_of(fused); !excess.empty()) return declined(std::move(excess));
  editor.insert(place, fused.to_node(model));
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
    return install(editor, substituted(editor.graph(), producer, consumer), reader, reader);
  if (reach == Reach::pointwise || is_view) return declined(obstacle);
  if (would_repeat_work(editor, producer, consumer))
    return declined("its work would be done twice");
  const std::optional<FormulaNode> both = merged(editor.graph(), producer, consumer, kept);
  if (!both) return declined(obstacle);
  const Node* place = place_for(editor, source, reader);
  return place != nullptr ? install(editor, *both, *place, reader)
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
  return install(editor, *consumer, match.root, match.root);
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

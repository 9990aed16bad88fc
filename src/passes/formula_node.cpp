#include "passes/formula_node.hpp"

#include "builtins/builtins.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "graph/known_numbers.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_formula_inputs = 24;
constexpr std::size_t max_formula_outputs = 8;
constexpr std::size_t max_instructions = 400;
constexpr std::int64_t max_index_parts = 2000;
// Substitution multiplies the sizes of two indices and adds their depths, and the result must still
// be a Dim.
constexpr std::int64_t max_parts_of_one_index = 120;
constexpr std::size_t max_reductions = 8;

// Writes a formula whose loads name graph values, and numbers them as inputs when it is done.
class Composer {
 public:
  explicit Composer(const GraphData& graph) : graph_(graph) {}

  FormulaBuilder builder;

  int add(Instruction step, const FormulaNode& from) {
    if (step.opcode == Opcode::load) step.integer = from.inputs[step.integer];
    return builder.add(std::move(step));
  }

  // The value as a later node would read it from memory. It is rounded to its type, unless only a
  // lower precision made that type narrow.
  int as_stored(int result, int value) {
    const GraphData::Value& stored = graph_.values[value];
    if (stored.is_narrowed() && builder[result].opcode == Opcode::cast &&
        builder[result].dtype == stored.operand.dtype)
      result = builder[result].operands[0];
    return builder.rounded(result, stored.is_narrowed() ? f32 : stored.operand.dtype);
  }

  // What a load reads of a producer's result, from the producer's formula at that index.
  // `reductions` are the values of those that it has.
  int recomputed(const Instruction& load, const FormulaNode& producer, std::size_t output,
                 std::span<const int> reductions = {}) {
    auto next = reductions.begin();
    const int result = builder.append(producer.formula(), [&](Instruction step) {
      if (is_reduction(step.opcode)) return *next++;
      step = at_index(std::move(step), load.index);
      if (step.opcode == Opcode::load) step.when = step.when && load.when;
      return add(std::move(step), producer);
    })[output];
    if (builder[result].opcode == Opcode::load && builder[result].dtype == load.dtype &&
        graph_.values[builder[result].integer].operand.dtype ==
            graph_.values[producer.outputs[output]].operand.dtype)
      return result;
    const int value = as_stored(result, producer.outputs[output]);
    if (load.when.always()) return value;
    const int is_read =
        builder.add({.opcode = Opcode::index, .dtype = boolean, .index = {load.when.indicator()}});
    return builder.add(
        {Opcode::where, load.dtype, {is_read, value, builder.add({Opcode::constant, load.dtype})}});
  }

  FormulaNode finish(const std::vector<int>& results, Loops loops, std::vector<int> outputs,
                     std::vector<Constraint> constraints) const {
    FormulaNode node{{builder.finish(results), {}, std::move(constraints)}, {}, std::move(outputs)};
    node.fused.formula.loops = std::move(loops);
    for (const int output : node.outputs)
      node.fused.types.push_back(graph_.values[output].operand.dtype);
    for (Instruction& step : node.fused.formula.instructions) {
      if (step.opcode != Opcode::load) continue;
      if (std::ranges::count(node.inputs, step.integer) == 0)
        node.inputs.push_back(static_cast<int>(step.integer));
      step.integer = std::ranges::find(node.inputs, step.integer) - node.inputs.begin();
    }
    return node;
  }

 private:
  const GraphData& graph_;
};

std::vector<Constraint> constraints_of(const FormulaNode& first, const FormulaNode& second) {
  std::vector<Constraint> all = first.fused.constraints;
  for (const Constraint& rule : second.fused.constraints) {
    const auto is_same = [&](const Constraint& other) {
      return identical(other.holds.indicator(), rule.holds.indicator());
    };
    if (std::ranges::none_of(all, is_same)) all.push_back(rule);
  }
  return all;
}

std::optional<std::size_t> output_read_by(const Instruction& step, const FormulaNode& consumer,
                                          const FormulaNode& producer) {
  if (step.opcode != Opcode::load) return std::nullopt;
  const auto found = std::ranges::find(producer.outputs, consumer.inputs[step.integer]);
  if (found == producer.outputs.end()) return std::nullopt;
  return found - producer.outputs.begin();
}

// A load of numbers that follow from the shapes, as arithmetic on indices.
std::optional<Instruction> load_of_extents(const GraphData& graph, const Instruction& load,
                                           int value) {
  const GraphData::Value& from = graph.values[value];
  const std::optional<Shape> numbers = from.is_constant() ? std::nullopt : known_numbers(from);
  if (!numbers || numbers->empty() || numbers->size() > max_rank || load.index.size() > 1 ||
      !load.operands.empty() || !graph.holders_of_sizes(*numbers).empty())
    return std::nullopt;
  Dim chosen = numbers->back();
  for (std::size_t i = numbers->size() - 1; i-- > 0;)
    chosen = select(load.index[0] == i, (*numbers)[i], chosen);
  return Instruction{
      .opcode = Opcode::index, .dtype = load.dtype, .index = {select(load.when, chosen, 0)}};
}

// 2 or 3 if an instruction is that constant of the graph, and else 0.
int small_exponent(const GraphData& graph, const FormulaBuilder& builder, int instruction) {
  const Instruction& step = builder[instruction];
  if (step.opcode == Opcode::cast && is_float(step.dtype))
    return small_exponent(graph, builder, step.operands[0]);
  if (step.opcode != Opcode::load || !step.index.empty() ||
      !graph.values[step.integer].is_constant())
    return 0;
  const double exponent = tensor_of(graph.values[step.integer]).to_vector<double>()[0];
  return exponent == 2 || exponent == 3 ? static_cast<int>(exponent) : 0;
}

FormulaNode simplified(const GraphData& graph, const FormulaNode& node) {
  Composer composer(graph);
  FormulaBuilder& builder = composer.builder;
  const std::vector<int> results = builder.append(node.formula(), [&](Instruction step) {
    if (step.opcode == Opcode::load) {
      if (const auto computed = load_of_extents(graph, step, node.inputs[step.integer]))
        return builder.add(*computed);
    }
    const int exponent =
        step.opcode == Opcode::power ? small_exponent(graph, builder, step.operands[1]) : 0;
    if (exponent == 0) return composer.add(std::move(step), node);
    const int square =
        builder.add({Opcode::multiply, step.dtype, {step.operands[0], step.operands[0]}});
    return exponent == 2 ? square
                         : builder.add({Opcode::multiply, step.dtype, {square, step.operands[0]}});
  });
  return composer.finish(results, node.loops(), node.outputs, node.fused.constraints);
}

std::string sources_of(const GraphData& graph, const GraphData::Node& node,
                       const Request& request) {
  std::vector<std::string> sources;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] >= 0)
      sources.push_back(
          formatted("{} is {}", request.inputs[i].name, graph.values[node.inputs[i]].name));
  }
  return join(sources);
}

// The ways to lay a map over another formula's loops: for each, the map's index in their symbols.
std::vector<Shape> placements(const Shape& extents, const Loops& loops) {
  std::vector<Destination> models = loops.destinations;
  models.push_back({loops.extents, axis_symbols(loops.extents)});
  std::vector<Shape> found;
  for (const Destination& model : models) {
    if (identical(volume(model.shape), volume(extents)))
      found.push_back(reshaped_index(model.index, model.shape, extents));
  }
  return found;
}

// The same where a map reads a result of the other formula with its axes in another order.
std::optional<Shape> transposed_placement(const Shape& extents, const Instruction& load,
                                          const Destination& made) {
  Shape index;
  for (const Dim& own : axis_symbols(extents)) {
    const auto found =
        std::ranges::find_if(load.index, [&](const Dim& at) { return identical(at, own); });
    const std::size_t axis = found - load.index.begin();
    if (!own.is_constant() &&
        (found == load.index.end() || !identical(made.shape[axis], extents[index.size()])))
      return std::nullopt;
    index.push_back(own.is_constant() ? own : made.index[axis]);
  }
  return identical(volume(extents), volume(made.shape)) ? std::optional(index) : std::nullopt;
}

FormulaNode placed(FormulaNode map, const Loops& loops, const Shape& index) {
  map.fused.formula = on_loops(map.formula(), loops.extents, loops.reduced, index);
  return map;
}

// Whether a load of a formula that reduces stays in the row at hand, as a rotary embedding's does.
bool reads_own_row(const Instruction& load, const FormulaNode& producer, const Destination& made) {
  const Loops& loops = producer.loops();
  if (loops.reduced.empty() || !load.operands.empty() || producer.formula().has(Opcode::checked) ||
      producer.formula().has(Opcode::refuse_nan) || !identical(made.shape, loops.extents) ||
      !identical(made.index, axis_symbols(loops.extents)))
    return false;
  for (std::size_t axis = 0; axis < made.index.size(); ++axis) {
    if (!loops.reduces(axis) && !identical(load.index[axis], made.index[axis])) return false;
  }
  return true;
}

// Both have the same loops.
std::optional<FormulaNode> side_by_side(const GraphData& graph, const FormulaNode& producer,
                                        const FormulaNode& consumer, const std::vector<int>& kept) {
  const auto is_in_place = [&](const Instruction& load, std::size_t output) {
    const Destination& made = producer.loops().destinations[output];
    const Shape strides = dense_strides(made.shape);
    return load.when.always() &&
           identical(offset_at(load.index, strides), offset_at(made.index, strides));
  };
  for (const Instruction& step : consumer.formula().instructions) {
    const std::optional<std::size_t> output = output_read_by(step, consumer, producer);
    if (output && !is_in_place(step, *output) &&
        !reads_own_row(step, producer, producer.loops().destinations[*output]))
      return std::nullopt;
  }
  Composer composer(graph);
  std::vector<int> reductions;
  const std::vector<int> made = composer.builder.append(producer.formula(), [&](Instruction step) {
    const bool reduces = is_reduction(step.opcode);
    const int value = composer.add(std::move(step), producer);
    return reduces ? reductions.emplace_back(value) : value;
  });
  std::vector<int> results = composer.builder.append(consumer.formula(), [&](Instruction step) {
    const std::optional<std::size_t> output = output_read_by(step, consumer, producer);
    if (!output) return composer.add(std::move(step), consumer);
    return is_in_place(step, *output) ? composer.as_stored(made[*output], producer.outputs[*output])
                                      : composer.recomputed(step, producer, *output, reductions);
  });
  Loops loops = consumer.loops();
  std::vector<int> outputs = consumer.outputs;
  for (std::size_t i = 0; i < made.size(); ++i) {
    if (std::ranges::count(kept, producer.outputs[i]) == 0) continue;
    results.push_back(made[i]);
    outputs.push_back(producer.outputs[i]);
    loops.destinations.push_back(producer.loops().destinations[i]);
  }
  return composer.finish(results, std::move(loops), std::move(outputs),
                         constraints_of(producer, consumer));
}

}  // namespace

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

bool FormulaNode::can_be_substituted() const {
  return is_map() && std::ranges::all_of(loops().destinations, [&](const Destination& to) {
           return identical(to.shape, loops().extents) &&
                  identical(to.index, axis_symbols(to.shape));
         });
}

bool is_fusible(const Schema& schema) {
  const auto is_tensor = [](const InputSchema& input) {
    return input.kind == InputSchema::Kind::required || input.kind == InputSchema::Kind::variadic;
  };
  return schema.is_elementwise_formula() && !schema.inputs.empty() &&
         std::ranges::all_of(schema.inputs, is_tensor) &&
         std::ranges::none_of(schema.outputs, &OutputSchema::in_place);
}

FusedFormula fused_form(const GraphData& graph, const GraphData::Node& node) {
  const Request request = graph.request_of(node);
  FusedFormula fused{with_constants(node.definition->signature(request).formula.value(), request)};
  for (const int output : node.outputs) fused.types.push_back(graph.values[output].operand.dtype);
  return fused;
}

std::optional<FormulaNode> FormulaNode::of(const Editor& editor, const GraphData::Node& node) {
  const GraphData& graph = editor.graph();
  const Schema& schema = node.definition->schema();
  // On a GPU, a generated kernel is as fast on rows as a norm's own.
  const bool is_as_fast =
      schema.is_view() || (schema.has(Trait::rowwise) && editor.target().is_cuda());
  if (!is_fusible(schema) &&
      (!schema.has(indexed_trait) || (!is_as_fast && has_tuned_tactic(editor, node))))
    return std::nullopt;
  // A formula cannot give a result a scale, or an extent that only a shape input tells of.
  const auto has_scale = [&](int value) { return editor.operand(value).scale != 1; };
  const auto names_a_size = [&](int value) {
    return value >= 0 && !graph.holders_of_sizes(editor.operand(value).values).empty();
  };
  if (std::ranges::any_of(node.outputs, has_scale) ||
      std::ranges::any_of(node.inputs, names_a_size))
    return std::nullopt;

  const Request request = graph.request_of(node);
  ResolvedSignature signature = node.definition->signature(request);
  if (!signature.formula) return std::nullopt;
  Formula formula =
      with_loops(with_constants(std::move(*signature.formula), request), shapes_of(request.inputs));
  for (Instruction& step : formula.instructions) {
    if (step.opcode == Opcode::checked && !node.is("fused"))
      step.text += formatted(" ({})", sources_of(graph, node, request));
  }
  return simplified(
      graph,
      {{std::move(formula), {}, std::move(signature.constraints)}, node.inputs, node.outputs});
}

std::optional<Formula> FormulaNode::as_pointwise(const GraphData& graph) const {
  std::vector<Shape> shapes;
  for (const int input : inputs) shapes.push_back(graph.values[input].operand.shape);
  return opweld::as_pointwise(formula(), shapes);
}

std::vector<const Instruction*> FormulaNode::loads_of(int value) const {
  std::vector<const Instruction*> loads;
  for (const Instruction& step : formula().instructions) {
    if (step.opcode == Opcode::load && inputs[step.integer] == value) loads.push_back(&step);
  }
  return loads;
}

GraphData::Node FormulaNode::to_node(const GraphData::Node& model) const {
  return {model.name,
          model.layer,
          own_operator("fused"),
          inputs.empty() ? std::vector{-1} : inputs,
          fused.attributes(),
          outputs,
          std::nullopt,
          operators_in(model)};
}

std::string operators_in(const GraphData::Node& node) {
  return node.origin.empty() ? node.definition->name() : node.origin;
}

FormulaNode substituted(const GraphData& graph, const FormulaNode& producer,
                        const FormulaNode& consumer) {
  Composer composer(graph);
  FormulaBuilder& builder = composer.builder;
  const std::vector<int> results = builder.append(consumer.formula(), [&](Instruction load) {
    const std::optional<std::size_t> output = output_read_by(load, consumer, producer);
    return output ? composer.recomputed(load, producer, *output)
                  : composer.add(std::move(load), consumer);
  });
  return composer.finish(results, consumer.loops(), consumer.outputs,
                         constraints_of(producer, consumer));
}

std::optional<FormulaNode> merged(const GraphData& graph, const FormulaNode& producer,
                                  const FormulaNode& consumer, const std::vector<int>& kept) {
  if (consumer.is_map()) {
    std::vector<Shape> ways = placements(consumer.loops().extents, producer.loops());
    for (const Instruction& step : consumer.formula().instructions) {
      const std::optional<std::size_t> output = output_read_by(step, consumer, producer);
      // The kernel's stores would be far apart if the last axis moved.
      if (!output || step.index.empty() || consumer.loops().extents.empty() ||
          !identical(step.index.back(), axis_symbols(consumer.loops().extents).back()))
        continue;
      if (auto way = transposed_placement(consumer.loops().extents, step,
                                          producer.loops().destinations[*output]))
        ways.push_back(std::move(*way));
    }
    for (const Shape& index : ways) {
      if (auto both =
              side_by_side(graph, producer, placed(consumer, producer.loops(), index), kept))
        return both;
    }
  }
  if (producer.is_map()) {
    for (const Shape& index : placements(producer.loops().extents, consumer.loops())) {
      if (auto both =
              side_by_side(graph, placed(producer, consumer.loops(), index), consumer, kept))
        return both;
    }
  }
  const bool has_same_loops = identical(producer.loops().extents, consumer.loops().extents) &&
                              producer.loops().reduced == consumer.loops().reduced;
  return has_same_loops ? side_by_side(graph, producer, consumer, kept) : std::nullopt;
}

}  // namespace opweld

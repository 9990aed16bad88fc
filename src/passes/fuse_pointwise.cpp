// A formula absorbs the one that feeds it, unless
// - something else reads that result too, since it would have to be stored anyway;
// - that result is broadcast, since it would be computed again for each repeat;
// - a view between them would need a copy once it is applied to the inputs instead;
// - the kernel would take too many tensors, or grow too long.
#include <algorithm>
#include <bit>
#include <set>

#include "codegen/fused.hpp"
#include "codegen/scalar_node.hpp"
#include "core/layout.hpp"
#include "passes/fusion.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

constexpr std::size_t max_inputs = 24;
constexpr std::size_t max_instructions = 400;

bool is_fused(const Node& node) {
  return std::count(fused_operators().begin(), fused_operators().end(), node.definition) > 0;
}

FusedFormula formula_of(const Node& node) { return read_fused(node.attributes.at("formula")); }

// Moves views from after a formula to its inputs, where another formula or an output follows them.
class ViewSinker {
 public:
  ViewSinker(GraphData& graph, const Target& target)
      : graph_(graph),
        target_(target),
        readers_(graph.values.size()),
        is_wanted_(graph.values.size()) {
    for (const GraphData::Port& port : graph.outputs) {
      ++readers_[port.value];
      is_wanted_[port.value] = true;
    }
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      const bool passes_on =
          is_wanted_[node->outputs[0]] && is_view(graph, *node, target) && !node->is("broadcast");
      if (passes_on) views_.insert(node->name);
      for (const int input : std::set(node->inputs.begin(), node->inputs.end())) {
        if (input < 0) continue;
        ++readers_[input];
        is_wanted_[input] = is_fused(*node) || passes_on;
      }
    }
  }

  // Whether any view moved.
  bool run() {
    bool has_moved = false;
    std::map<int, Node> formulas;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const auto source =
          views_.contains(node.name) ? formulas.find(node.inputs[0]) : formulas.end();
      if (source != formulas.end() && readers_[source->first] == 1 &&
          can_sink(node, source->second)) {
        node = sunk(node, source->second);
        has_moved = true;
      }
      if (is_fused(node) && node.outputs.size() == 1) formulas[node.outputs[0]] = node;
      graph_.nodes.push_back(std::move(node));
    }
    return has_moved;
  }

 private:
  const Operand& operand(int value) const { return graph_.values[value].operand; }

  bool can_sink(const Node& view, const Node& formula) const {
    Request request = graph_.request_of(view);
    request.target = target_;
    Operand& viewed = request.inputs[0];
    return std::all_of(formula.inputs.begin(), formula.inputs.end(), [&](int input) {
      viewed.dtype = operand(input).dtype;
      viewed.strides =
          repeating_strides(operand(input).shape, operand(input).strides, viewed.shape);
      return view.definition->schema().takes(0, viewed.dtype) &&
             reads_in_place(viewed, view.definition->tactics(request).at(0).operands[0]);
    });
  }

  Node sunk(const Node& view, Node formula) {
    const Shape shape = operand(formula.outputs[0]).shape;
    std::map<int, int> viewed;
    for (int& input : formula.inputs) {
      const auto [entry, is_new] = viewed.try_emplace(input, input);
      if (is_new && !identical(operand(input).shape, shape)) {
        entry->second = graph_.append(layer_of(view), "broadcast",
                                      {input, graph_.add_value({"shape", shape_operand(shape)})});
      }
      if (is_new) {
        Node copy = graph_.make_node(layer_of(view), view.definition, view.inputs, view.attributes);
        copy.inputs[0] = entry->second;
        graph_.resolve(copy);
        entry->second = graph_.nodes.emplace_back(std::move(copy)).outputs[0];
      }
      input = entry->second;
    }
    formula.outputs = view.outputs;
    formula.name = view.name;
    return formula;
  }

  GraphData& graph_;
  const Target& target_;
  std::vector<int> readers_;
  std::vector<bool> is_wanted_;  ///< Whether a formula or an output follows a value, through views.
  std::set<std::string> views_;
};

// Builds the formula of a node together with one that feeds it.
class Composition {
 public:
  Composition(const Node& first, const Node& second) {
    for (const Node* node : {&first, &second}) {
      const FusedFormula part = formula_of(*node);
      const std::vector<int> results = append(*node, part);
      if (node == &second) fused = {{std::move(instructions_), results}, part.types};
    }
  }

  std::vector<int> inputs;
  FusedFormula fused;

 private:
  int add(Instruction step) {
    instructions_.push_back(std::move(step));
    return static_cast<int>(instructions_.size()) - 1;
  }

  std::vector<int> append(const Node& node, const FusedFormula& part) {
    // An input that the formula does not read still gives it a shape.
    for (const int input : node.inputs) {
      if (!values_.contains(input) && std::count(inputs.begin(), inputs.end(), input) == 0) {
        inputs.push_back(input);
      }
    }
    std::vector<int> moved;
    for (Instruction step : part.formula.instructions) {
      for (int& operand : step.operands) operand = moved[operand];
      if (step.opcode != Opcode::input) {
        moved.push_back(add(std::move(step)));
        continue;
      }
      const int value = node.inputs[step.integer];
      step.integer = std::find(inputs.begin(), inputs.end(), value) - inputs.begin();
      if (!values_.contains(value)) values_[value] = add(std::move(step));
      moved.push_back(values_[value]);
    }
    std::vector<int> results;
    for (std::size_t i = 0; i < part.types.size(); ++i) {
      results.push_back(moved[part.formula.results[i]]);
      // Rounded as it would be if it were stored, so that fusing changes no result.
      if (is_first_) {
        values_[node.outputs[i]] = part.types[i] == instructions_[results[i]].dtype
                                       ? results[i]
                                       : add({Opcode::cast, part.types[i], {results[i]}});
      }
    }
    is_first_ = false;
    return results;
  }

  std::vector<Instruction> instructions_;
  std::map<int, int> values_;  ///< The instruction that holds each graph value.
  bool is_first_ = true;
};

// From the last node back, so that both sides of a diamond are absorbed before its top.
void join_formulas(GraphData& graph) {
  std::vector<std::set<Node*>> readers(graph.values.size());
  for (const GraphData::Port& port : graph.outputs) readers[port.value].insert(nullptr);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    std::set<Node*> all;
    for (const int output : node->outputs) {
      all.insert(readers[output].begin(), readers[output].end());
    }
    Node* owner = &*node;
    Node* reader = all.size() == 1 ? *all.begin() : nullptr;
    if (reader != nullptr && is_fused(*node) && is_fused(*reader) &&
        identical(volume(graph.values[node->outputs[0]].operand.shape),
                  volume(graph.values[reader->outputs[0]].operand.shape))) {
      const Composition joined(*node, *reader);
      if (joined.inputs.size() <= max_inputs &&
          joined.fused.formula.instructions.size() <= max_instructions) {
        reader->inputs = joined.inputs;
        reader->attributes = fused_attributes(joined.fused);
        owner = reader;
      }
    }
    for (const int input : node->inputs) {
      if (input >= 0) readers[input].insert(owner);
    }
  }
}

}  // namespace

void to_fused(const GraphData& graph, Node& node) {
  const Request request = graph.request_of(node);
  FusedFormula fused{node.definition->signature(request).formula.value()};
  for (Instruction& step : fused.formula.instructions) {
    if (step.opcode != Opcode::scalar) continue;
    const std::int64_t bits = bits_of(request.attributes.at(step.integer).value);
    step = is_float(step.dtype)
               ? Instruction{Opcode::constant, f64, {}, 0, std::bit_cast<double>(bits)}
               : Instruction{Opcode::constant, i64, {}, bits};
  }
  for (const int output : node.outputs) fused.types.push_back(graph.values[output].operand.dtype);
  node.definition = fused_operators().at(node.outputs.size() - 1);
  node.attributes = fused_attributes(fused);
}

void inline_formulas(GraphData& graph) {
  for (Node& node : graph.nodes) {
    const std::string name = node.definition->name();
    if (!is_fusible(node.definition->schema()) || name.starts_with("opweld::")) continue;
    to_fused(graph, node);
    node.attributes["origin"] = name;
  }
}

void fuse_pointwise(GraphData& graph, const Target& target) {
  for (Node& node : graph.nodes) {
    if (is_fusible(node.definition->schema())) to_fused(graph, node);
  }
  // A formula that has moved past its views may bring the one before it within reach.
  for (bool has_moved = true; has_moved;) {
    join_formulas(graph);
    prune(graph);
    has_moved = ViewSinker(graph, target).run();
    prune(graph);
  }
}

}  // namespace opweld

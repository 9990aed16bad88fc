#include "graph/saved_graph.hpp"

#include <algorithm>

#include "builtins/builtins.hpp"
#include "builtins/fused.hpp"
#include "core/files/file.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

class Restorer {
 public:
  Restorer(const SavedGraph& saved, const Buffer& weights)
      : saved_(saved), weights_(weights), is_made_(saved.values.size()) {
    graph_.values.resize(saved.values.size());
  }

  GraphData run(std::vector<DefinitionPointer> operators) {
    operators.insert(operators.end(), own_operators().begin(), own_operators().end());
    for (const SavedGraph::Symbol& symbol : saved_.symbols) {
      graph_.typical.set(symbol.name, symbol.typical);
    }
    for (const SavedGraph::Port& port : saved_.inputs) {
      add_source(port.value);
      graph_.inputs.push_back(port);
    }
    for (const SavedGraph::Node& node : saved_.nodes) add_node(node, operators);
    for (const SavedGraph::Port& port : saved_.outputs) {
      use(port.value);
      graph_.outputs.push_back(port);
    }
    graph_.weight_table = saved_.weight_table;
    return std::move(graph_);
  }

 private:
  const SavedGraph::Value& make(int id) {
    if (id < 0 || id >= std::ssize(is_made_) || is_made_[id]) {
      fail("it is damaged: its graph cannot make the value {}", id);
    }
    is_made_[id] = true;
    graph_.values[id].name = saved_.values[id].name;
    return saved_.values[id];
  }

  // An input, a constant or a shape.
  void add_source(int id) {
    const SavedGraph::Value& saved = make(id);
    GraphData::Value& value = graph_.values[id];
    value.operand = saved.operand.has_values
                        ? shape_operand(saved.operand.values)
                        : dense_operand(saved.operand.dtype, saved.operand.shape);
    value.operand.scale = saved.operand.scale;
    if (!saved.home) return;
    const std::int64_t offset = saved.home->offset;
    if (offset < 0 || offset > weights_.bytes) fail("it is damaged: {} is outside it", saved.name);
    value.parts = {Tensor(part_of(weights_, offset, weights_.bytes - offset), saved.home->dtype,
                          evaluate(value.operand.shape, {}))};
    value.operand.is_constant = true;
  }

  void use(int id) {
    if (id >= 0 && id < std::ssize(is_made_) && is_made_[id]) return;
    add_source(id);
    if (graph_.values[id].is_constant() || graph_.values[id].operand.has_values) return;
    fail("it is damaged: its graph reads {} before it is made", graph_.values[id].name);
  }

  void add_node(const SavedGraph::Node& saved, const std::vector<DefinitionPointer>& operators) {
    // In version 0.1, a formula with n results was `fused<n>`.
    const bool is_fused = saved.op.name.starts_with("opweld::fused");
    // A file has a node's layer only as the start of its name.
    const std::size_t slash = saved.name.rfind('/');
    GraphData::Node node{saved.name,
                         slash == std::string::npos ? "" : saved.name.substr(0, slash),
                         is_fused ? own_operator("fused") : find_operator(operators, saved.op),
                         saved.inputs,
                         by_name(saved.attributes),
                         saved.outputs};
    if (is_fused) node.origin = node.attributes.try_emplace("origin", "").first->second.data;
    const Schema& schema = node.definition->schema();
    node.inputs.resize(std::max(node.inputs.size(), schema.inputs.size()), -1);
    for (const int input : node.inputs) {
      if (input != -1) use(input);
    }
    for (const int output : node.outputs) make(output);
    const std::size_t results = about(node.name, [&] { return count_results(node); });
    if (results != node.outputs.size())
      fail("{} had {} outputs, and now has {}", schema.id.name, node.outputs.size(), results);
    graph_.resolve(node);
    // The names that passes give must not be taken already.
    ++graph_.name_counts[node.name];
    if (const std::size_t mark = node.name.rfind('#'); mark != std::string::npos) {
      const std::int64_t number = parse_integer(node.name.substr(mark + 1)).value_or(0);
      int& count = graph_.name_counts[node.name.substr(0, mark)];
      count = static_cast<int>(std::clamp<std::int64_t>(number, count, 1 << 30));
    }
    graph_.nodes.push_back(std::move(node));
    keep_narrow_sum();
  }

  // An internal operator's inputs or attributes may decide how many results it has.
  std::size_t count_results(const GraphData::Node& node) const {
    const Schema& schema = node.definition->schema();
    return schema.has(internal_trait)
               ? node.definition->signature(graph_.request_of(node)).outputs.size()
               : schema.outputs.size();
  }

  // In version 0.1 a sum of i32 was i32, and the rest of such a graph relies on that.
  void keep_narrow_sum() {
    GraphData::Node& sum = graph_.nodes.back();
    const int result = sum.outputs[0];
    if (!sum.is("reduce_sum|cumsum") || saved_.values[result].operand.dtype != i32) return;
    const int wide = graph_.add_value(graph_.values[result]);
    sum.outputs = {wide};
    GraphData::Node cast{sum.name + " as i32", sum.layer, own_operator("cast"), {wide},
                         {{"to", "i32"}},      {result}};
    graph_.resolve(cast);
    graph_.nodes.push_back(std::move(cast));
  }

  const SavedGraph& saved_;
  const Buffer& weights_;
  GraphData graph_;
  std::vector<bool> is_made_;
};

}  // namespace

SavedGraph save_graph(const GraphData& graph) {
  SavedGraph saved;
  saved.values.resize(graph.values.size());
  const auto keep = [&](int id) {
    if (id >= 0) saved.values[id] = {graph.values[id].name, graph.values[id].operand};
  };
  for (const GraphData::Node& node : graph.nodes) {
    std::for_each(node.inputs.begin(), node.inputs.end(), keep);
    for (const int output : node.outputs) saved.values[output].name = graph.values[output].name;
    saved.nodes.push_back({node.name, node.definition->schema().id, node.inputs, {}, node.outputs});
    for (const auto& [name, value] : node.attributes) {
      saved.nodes.back().attributes.push_back({name, value});
    }
  }
  for (const GraphData::Port& port : graph.inputs)
    keep(saved.inputs.emplace_back(SavedGraph::Port{port}).value);
  for (const GraphData::Port& port : graph.outputs)
    keep(saved.outputs.emplace_back(SavedGraph::Port{port}).value);
  for (const auto& [name, typical] : graph.typical.values())
    saved.symbols.push_back({name, typical});
  saved.weight_table = graph.weight_table;
  return saved;
}

GraphData restore_graph(const SavedGraph& saved, const std::vector<DefinitionPointer>& operators,
                        const Buffer& weights) {
  return Restorer(saved, weights).run(operators);
}

}  // namespace opweld

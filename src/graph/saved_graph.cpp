#include "graph/saved_graph.hpp"

#include <algorithm>

#include "builtins/builtins.hpp"
#include "builtins/fused.hpp"
#include "core/digest.hpp"
#include "core/files/file.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"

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

// Only the name is saved of a result that nothing reads, and nothing of an unused value.
enum class Role { unused, made, read };

std::vector<Role> roles_in(const GraphData& graph) {
  std::vector<Role> roles(graph.values.size());
  for (const GraphData::Node& node : graph.nodes) {
    for (const int output : node.outputs) roles[output] = Role::made;
    for (const int input : node.inputs) {
      if (input >= 0) roles[input] = Role::read;
    }
  }
  for (const GraphData::Port& port : graph.inputs) roles[port.value] = Role::read;
  for (const GraphData::Port& port : graph.outputs) roles[port.value] = Role::read;
  return roles;
}

// A SavedGraph that holds no copy of a large graph.
struct GraphToSave {
  wire::Generated<SavedGraph::Value> values;
  wire::Generated<SavedGraph::Node> nodes;
  const WeightTable& weight_table;
  std::vector<SavedGraph::Port> inputs;
  std::vector<SavedGraph::Port> outputs;
  std::vector<SavedGraph::Symbol> symbols;

  static auto fields(auto& g) { return SavedGraph::fields(g); }
};

std::string encode_graph(const GraphData& graph, const std::map<int, SavedGraph::Home>& homes,
                         const WeightTable& table) {
  const std::vector<Role> roles = roles_in(graph);
  const auto value_at = [&](std::size_t i) {
    SavedGraph::Value saved;
    if (roles[i] != Role::unused) saved.name = graph.values[i].name;
    if (roles[i] == Role::read) saved.operand = graph.values[i].operand;
    if (const auto home = homes.find(static_cast<int>(i)); home != homes.end())
      saved.home = home->second;
    return saved;
  };
  const auto node_at = [&](std::size_t i) {
    const GraphData::Node& node = graph.nodes[i];
    SavedGraph::Node saved{node.name, node.definition->schema().id, node.inputs, {}, node.outputs};
    for (const auto& [name, value] : node.attributes) saved.attributes.push_back({name, value});
    return saved;
  };
  GraphToSave saved{{graph.values.size(), value_at}, {graph.nodes.size(), node_at}, table};
  for (const GraphData::Port& port : graph.inputs) saved.inputs.push_back({port});
  for (const GraphData::Port& port : graph.outputs) saved.outputs.push_back({port});
  for (const auto& [name, typical] : graph.typical.values())
    saved.symbols.push_back({name, typical});
  return wire::encode(saved);
}

}  // namespace

std::vector<int> constants_read(const GraphData& graph) {
  const std::vector<Role> roles = roles_in(graph);
  std::vector<int> constants;
  for (int id = 0; id < std::ssize(roles); ++id) {
    if (roles[id] == Role::read && graph.values[id].operand.is_constant) constants.push_back(id);
  }
  return constants;
}

std::string save_graph(const GraphData& graph, const std::map<int, SavedGraph::Home>& homes) {
  return encode_graph(graph, homes, graph.weight_table);
}

std::string digest_of_graph(const GraphData& graph) {
  return digest_of(encode_graph(graph, {}, {graph.weight_table.weights}));
}

GraphData restore_graph(const SavedGraph& saved, const std::vector<DefinitionPointer>& operators,
                        const Buffer& weights) {
  return Restorer(saved, weights).run(operators);
}

}  // namespace opweld

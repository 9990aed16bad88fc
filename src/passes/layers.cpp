#include "passes/layers.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// Nodes that become one.
class Group {
 public:
  Group(const GraphData& graph, std::vector<std::size_t> members)
      : graph_(graph), members_(std::move(members)) {
    std::set<int> made;
    for (const std::size_t index : members_) {
      const Node& node = graph.nodes[index];
      for (const int input : node.inputs) {
        const bool is_new = input >= 0 && !made.contains(input) &&
                            std::ranges::count(inputs_, input) == 0 &&
                            !graph.values[input].operand.has_values;
        if (is_new || members_.size() == 1) inputs_.push_back(input);
      }
      made.insert(node.outputs.begin(), node.outputs.end());
    }
    while (!inputs_.empty() && inputs_.back() < 0) inputs_.pop_back();
    if (members_.size() > 1)
      std::stable_partition(inputs_.begin(), inputs_.end(),
                            [&](int input) { return !graph.values[input].is_constant(); });
    find_outputs(made);
  }

  std::size_t last() const { return members_.back(); }

  Node replaced(GraphData& graph, const std::string& layer, const DefinitionPointer& op,
                Attributes attributes) const {
    attributes.merge(inherited(op->schema(), attributes));
    Node node = graph.make_node(layer, op, inputs_, attributes);
    const auto describe = [&](int value) {
      return value < 0 ? "none"
                       : formatted("{}: {}", graph.values[value].name, graph.values[value].operand);
    };
    const std::vector<Operand> results =
        about(formatted("it reads ({})", join(inputs_, ", ", describe)),
              [&] { return op->signature(graph.request_of(node)).outputs; });
    const auto is_same = [&](const Operand& result, int value) {
      return result.dtype == graph.values[value].operand.dtype &&
             identical(result.shape, graph.values[value].operand.shape);
    };
    if (!std::ranges::equal(results, outputs_, is_same))
      fail("it gives ({}), but the operator gives ({})", join(outputs_, ", ", describe),
           join(results));
    node.outputs = outputs_;
    graph.resolve(node);
    return node;
  }

 private:
  void find_outputs(const std::set<int>& made) {
    std::set<int> read;
    for (const GraphData::Port& port : graph_.outputs) read.insert(port.value);
    for (std::size_t i = members_[0]; i < graph_.nodes.size(); ++i) {
      for (const int input : graph_.nodes[i].inputs) {
        if (!made.contains(input) || std::ranges::binary_search(members_, i)) continue;
        if (i < last())
          fail("{} runs in the middle of it, and reads from it", graph_.nodes[i].name);
        read.insert(input);
      }
    }
    std::ranges::copy_if(made, std::back_inserter(outputs_),
                         [&](int value) { return read.contains(value) || members_.size() == 1; });
  }

  // The nodes' attributes that the operator declares too.
  Attributes inherited(const Schema& schema, const Attributes& given) const {
    const Attributes declared = by_name(schema.attributes);
    Attributes found;
    for (const std::size_t index : members_) {
      const Node& node = graph_.nodes[index];
      for (const NamedAttribute& own : node.definition->schema().attributes) {
        const Attribute& value = node.attributes.at(own.name);
        if (given.contains(own.name)) continue;
        if (declared.contains(own.name) && found.emplace(own.name, value).first->second != value) {
          fail("its nodes differ in {}; give that attribute", own.name);
        }
        if (!declared.contains(own.name) && members_.size() == 1 && given.empty() &&
            value != own.value) {
          fail(
              "it has {}={}, which the operator would ignore; declare that attribute, or give the "
              "operator's own",
              own.name, value);
        }
      }
    }
    return found;
  }

  const GraphData& graph_;
  std::vector<std::size_t> members_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

}  // namespace

void LayerPattern::require_match(const GraphData& graph) const {
  if (matches_any(graph)) return;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) std::ranges::copy(names_of(node), std::back_inserter(names));
  fail("no layer matches {}{}{}", glob_, suggestion(glob_, names),
       names.empty() ? ""
                     : formatted("; they have names such as {}",
                                 names_of(graph.nodes[graph.nodes.size() / 2]).back()));
}

bool LayerPattern::matches_any(const GraphData& graph) const {
  return std::ranges::any_of(graph.nodes,
                             [&](const Node& node) { return match(node).has_value(); });
}

bool LayerPattern::names_nodes(const Node& node) const {
  return glob_.find_first_of(node.layer.empty() ? "/#" : "/") != std::string::npos;
}

std::vector<std::string> LayerPattern::names_of(const Node& node) const {
  if (names_operators()) {
    // A `matmul` that became a `linear` answers to both names.
    if (node.origin.empty() || node.is("fused"))
      return {node.origin.empty() ? node.definition->name() : node.origin};
    return {node.origin, node.definition->name()};
  }
  if (names_nodes(node)) {
    const std::size_t mark = node.name.find('#', node.layer.size());
    if (mark == std::string::npos) return {node.name + "#1", node.name};
    return {node.name.substr(0, mark), node.name};
  }
  const std::string layer = node.layer;
  std::vector<std::string> paths;
  for (std::size_t end = 0; end != std::string::npos;) {
    end = layer.find('.', end + 1);
    paths.push_back(layer.substr(0, end));
  }
  return paths;
}

std::optional<std::string> LayerPattern::match(const Node& node) const {
  for (const std::string& name : names_of(node)) {
    if (::fnmatch(glob_.c_str(), name.c_str(), 0) == 0)
      return names_operators() || names_nodes(node) ? node.name : name;
  }
  return std::nullopt;
}

std::string glob_for(const Node& node) {
  if (node.layer.empty())
    return node.name.find('#') == std::string::npos ? node.name + "#1" : node.name;
  // Any of these would mean something in a glob, or in the option that takes it.
  std::string glob = node.layer;
  std::ranges::replace_if(
      glob,
      [](char letter) { return std::string_view("*[\\:='").find(letter) != std::string::npos; },
      '?');
  return glob + "/*";
}

void replace_layers(GraphData& graph, const std::string& glob, const DefinitionPointer& op,
                    const Attributes& attributes) {
  const LayerPattern pattern(glob, graph);
  std::map<std::string, std::vector<std::size_t>> members;
  std::vector<std::optional<Node>> nodes(graph.nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (const std::optional<std::string> name = pattern.match(graph.nodes[i])) {
      members[*name].push_back(i);
    } else {
      nodes[i] = graph.nodes[i];
    }
  }
  for (const auto& entry : members) {
    const Node& first = graph.nodes[entry.second[0]];
    about(formatted("{} cannot replace {}", op->name(), entry.first), [&] {
      const Group group(graph, entry.second);
      nodes[group.last()] = group.replaced(
          graph, entry.first == first.name ? first.layer : entry.first, op, attributes);
    });
  }
  graph.nodes.clear();
  for (std::optional<Node>& node : nodes) {
    if (node) graph.nodes.push_back(std::move(*node));
  }
}

}  // namespace opweld

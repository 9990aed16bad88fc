#include "graph/editor.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/text.hpp"
#include "core/wire.hpp"
#include "graph/constant_pool.hpp"

namespace opweld {
namespace {

// Empty for a node that must not be merged with an equal one, such as a user's operator, which may
// have side effects.
std::string sameness_key(const GraphData::Node& node) {
  if (!node.is_builtin() || node.epilogue || node.definition->schema().has(Trait::random) ||
      node.starts_block())
    return "";
  wire::List<NamedAttribute> attributes;
  for (const auto& [name, value] : node.attributes) attributes.items.push_back({name, value});
  return formatted("{} {} {}", node.definition->name(), join(node.inputs),
                   wire::encode(attributes));
}

}  // namespace

Editor::Editor(GraphData& graph, Target target)
    : Uses(graph, Unlinked()), target_(std::move(target)) {
  for (Node& node : std::exchange(graph.nodes, {}))
    link(hold(nodes_.end(), std::move(node), next_serial_));
  const auto is_unread = [&](int value) { return of(value).empty(); };
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (std::ranges::all_of(node->outputs, is_unread)) drop_if_unread(node->outputs);
  }
}

Editor::~Editor() {
  graph_.nodes.reserve(nodes_.size());
  for (Held& node : nodes_) {
    if (!node.is_dead) graph_.nodes.push_back(std::move(node));
  }
}

Editor::Held& Editor::hold(std::list<Held>::iterator place, Node node, std::int64_t rank) {
  const auto held = nodes_.insert(place, {std::move(node), rank, next_serial_++});
  held->place = held;
  return *held;
}

bool Editor::precedes(const Node* first, const Node* second) const {
  return first == nullptr || second == nullptr ||
         static_cast<const Held*>(first)->rank < static_cast<const Held*>(second)->rank;
}

void Editor::revisit(Node* node) {
  if (node != nullptr) waiting_.insert(static_cast<Held*>(node));
}

void Editor::drop_if_unread(std::vector<int> values) {
  while (!values.empty()) {
    const int value = values.back();
    values.pop_back();
    // A value that has lost a reader may now be absorbed by its last one.
    if (of(value).size() == 1) revisit(of(value)[0].node);
    auto* node = static_cast<Held*>(source(value));
    if (node == nullptr) continue;
    const auto is_read = [&](int output) { return source(output) == node && !of(output).empty(); };
    if (std::ranges::any_of(node->outputs, is_read)) continue;
    std::ranges::copy(unlink(*node), std::back_inserter(values));
    node->is_dead = true;
    node->attributes.clear();
  }
}

Editor::Node& Editor::insert(const Node& place, Node node) {
  std::set<Node*> replaced;
  for (const int output : node.outputs) replaced.insert(source(output));
  replaced.erase(nullptr);
  graph_.resolve(node);
  const Held& before = static_cast<const Held&>(place);
  Held& held = hold(before.place, std::move(node), before.rank);
  link(held);
  revisit(&held);
  for (const int output : held.outputs) {
    for (const Use& use : of(output)) revisit(use.node);
  }
  // A node that has lost an output to this one is gone, so none of its others may be read.
  for (Node* old : replaced) {
    const std::vector<int> inputs = unlink(*old);
    static_cast<Held*>(old)->is_dead = true;
    old->attributes.clear();
    drop_if_unread(inputs);
  }
  return held;
}

int Editor::add(const Node& place, std::string_view builtin, std::vector<int> inputs,
                const Attributes& attributes) {
  return insert(place, graph_.make_node(place.layer, builtin, std::move(inputs), attributes))
      .outputs[0];
}

Editor::Node& Editor::replace(Node& old, Node fresh) {
  fresh.outputs = old.outputs;
  return insert(old, std::move(fresh));
}

void Editor::replace_value(int old, int fresh) {
  for (const Use& use : std::vector(of(old).begin(), of(old).end())) {
    if (use.position == Use::as_extent) continue;
    if (use.node == nullptr) {
      graph_.outputs[use.position].value = fresh;
    } else {
      use.node->inputs[use.position] = fresh;
    }
    list_of(fresh).push_back(use);
    for (const int holder : graph_.holders_of_sizes(operand(fresh).values))
      list_of(holder).push_back({use.node, Use::as_extent});
    revisit(use.node);
  }
  std::erase_if(list_of(old), [](const Use& use) { return use.position != Use::as_extent; });
  drop_if_unread({old});
}

void Editor::share_equal_values() {
  ConstantPool constants(graph_);
  for (int id = 0; id < std::ssize(graph_.values); ++id) {
    if (of(id).empty() || source(id) != nullptr) continue;
    if (const int first = constants.first_equal_to(id); first != id) replace_value(id, first);
  }
  // The nodes seen so far, for each open block. A node is never merged with one in a block that may
  // not have run.
  std::vector<std::unordered_map<std::string, const Node*>> seen(1);
  for (Held& node : nodes_) {
    if (node.is_dead) continue;
    if (node.ends_block() && seen.size() > 1) seen.pop_back();
    if (node.starts_block()) seen.emplace_back();
    const std::string key = sameness_key(node);
    if (key.empty()) continue;
    const Node& first = *seen.back().try_emplace(key, &node).first->second;
    for (std::size_t i = 0; &first != &node && i < node.outputs.size(); ++i)
      replace_value(node.outputs[i], first.outputs[i]);
  }
}

bool Editor::try_rule(const Rule& rule, Node& node) {
  const std::string name = graph_.trace ? node.name : "";
  const std::optional<Outcome> outcome = rule.try_on(*this, node);
  if (outcome && graph_.trace) graph_.trace->add(rule.name, name, *outcome);
  return outcome && outcome->has_fired;
}

void Editor::apply(std::span<const Rule> rules) {
  for (Held& node : nodes_) {
    const auto takes_it = [&](const Rule& rule) { return rule.root.takes(node); };
    if (!node.is_dead && std::ranges::any_of(rules, takes_it))
      waiting_.insert(waiting_.end(), &node);
  }
  while (!waiting_.empty()) {
    Held& node = *waiting_.extract(waiting_.begin()).value();
    for (const Rule& rule : rules) {
      if (node.is_dead || try_rule(rule, node)) break;
    }
  }
}

void prune(GraphData& graph) { const Editor editor(graph); }

void verify_graph(const GraphData& graph) {
  std::vector<bool> is_made(graph.values.size());
  for (const GraphData::Port& input : graph.inputs) is_made[input.value] = true;
  const auto is_ready = [&](int id) {
    return id < 0 || is_made[id] || graph.values[id].is_constant() ||
           graph.values[id].operand.has_values;
  };
  for (const GraphData::Node& node : graph.nodes) {
    ensure(std::ranges::all_of(node.inputs, is_ready), "a node reads only what is made before it");
    const std::vector<Operand> results = node.definition->signature(graph.request_of(node)).outputs;
    ensure(results.size() == node.outputs.size(), "a node has a value for each result");
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Operand& stated = graph.values[node.outputs[i]].operand;
      ensure(!is_made[node.outputs[i]], "each value is made once");
      ensure(stated.dtype == results[i].dtype && identical(stated.shape, results[i].shape),
             "a value has the type and shape that its node gives");
      is_made[node.outputs[i]] = true;
    }
  }
  ensure(std::ranges::all_of(graph.outputs, is_ready, &GraphData::Port::value),
         "each output is made");
}

}  // namespace opweld

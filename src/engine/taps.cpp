#include "engine/taps.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/text.hpp"
#include "graph/editor.hpp"
#include "passes/layers.hpp"

namespace opweld {
namespace {

struct Tappable {
  std::string name;
  std::string stem;  ///< The layer that it is a result of, or else its name.
  int value = -1;
  bool needs_exact_name = false;
};

// Whether it depends on the inputs' elements, and not only on their shapes.
bool holds_data(const GraphData::Value& value) {
  return !value.is_constant() && !value.operand.has_values && !value.numbers;
}

// The nodes whose results exist after every run, and so are in no branch or loop.
std::vector<const GraphData::Node*> outer_nodes(const GraphData& graph) {
  std::vector<const GraphData::Node*> nodes;
  int depth = 0;
  for (const GraphData::Node& node : graph.nodes) {
    depth += static_cast<int>(node.starts_block()) - static_cast<int>(node.ends_block());
    if (depth == 0) nodes.push_back(&node);
  }
  return nodes;
}

// The layers around a node that a value leaves, innermost first. A node that is in no layer is one
// of its own.
std::vector<std::string> layers_left(const GraphData::Node& node, std::span<const Use> uses) {
  if (node.layer.empty()) return {node.name};
  std::vector<std::string> layers;
  for (std::size_t end = node.layer.size(); end != std::string::npos && end > 0;
       end = node.layer.rfind('.', end - 1)) {
    const std::string path = node.layer.substr(0, end);
    const auto is_outside = [&](const Use& use) {
      return use.node == nullptr || !(use.node->layer + ".").starts_with(path + ".");
    };
    if (std::ranges::any_of(uses, is_outside)) layers.push_back(path);
  }
  return layers;
}

// The outputs, the source's tensors, and each layer's results, under names that differ.
std::vector<Tappable> tappable_in(GraphData& graph, const std::vector<GraphData::Port>& tensors) {
  const Uses uses(graph);
  std::vector<Tappable> all;
  std::map<std::string, int> taken;
  for (const GraphData::Port& input : graph.inputs) taken[input.name] = input.value;
  for (const GraphData::Port& output : graph.outputs) {
    taken[output.name] = output.value;
    all.push_back({output.name, output.name, output.value});
  }
  for (const GraphData::Port& tensor : tensors) {
    const GraphData::Value& value = graph.values[tensor.value];
    const bool exists = uses.source(tensor.value) != nullptr || value.is_constant() ||
                        value.operand.has_values ||
                        std::ranges::count(graph.inputs, tensor.value, &GraphData::Port::value) > 0;
    if (exists && taken.emplace(tensor.name, tensor.value).second)
      all.push_back({tensor.name, tensor.name, tensor.value, !holds_data(value)});
  }
  std::map<std::string, int> counts;
  for (const GraphData::Node* node : outer_nodes(graph)) {
    for (const int value : node->outputs) {
      if (!holds_data(graph.values[value])) continue;
      for (const std::string& layer : layers_left(*node, uses.of(value))) {
        std::string name;
        do {
          name = ++counts[layer] == 1 ? layer : formatted("{}#{}", layer, counts[layer]);
        } while (taken.emplace(name, value).first->second != value);
        all.push_back({name, layer, value});
      }
    }
  }
  return all;
}

// A name may hold the characters of a glob, so it is first taken as it is written.
std::vector<Tappable> matching(const std::string& glob, const std::vector<Tappable>& all) {
  std::vector<Tappable> found;
  std::ranges::copy_if(all, std::back_inserter(found), [&](const Tappable& each) {
    return each.name == glob || each.stem == glob;
  });
  if (!found.empty()) return found;
  std::ranges::copy_if(all, std::back_inserter(found), [&](const Tappable& each) {
    return !each.needs_exact_name && ::fnmatch(glob.c_str(), each.stem.c_str(), 0) == 0;
  });
  return found;
}

std::vector<Tappable> node_results(const std::string& glob, const GraphData& graph) {
  const LayerPattern pattern(glob, graph);
  std::vector<Tappable> found;
  for (const GraphData::Node* node : outer_nodes(graph)) {
    if (pattern.match(*node) != node->name) continue;
    for (std::size_t i = 0; i < node->outputs.size(); ++i) {
      found.push_back(
          {i == 0 ? node->name : formatted("{}.{}", node->name, i), "", node->outputs[i]});
    }
  }
  if (found.empty()) fail("it has no result outside a branch or a loop");
  return found;
}

// A stored graph's table would otherwise name constants that are gone.
void forget_unread_weights(GraphData& graph) {
  const Uses uses(graph);
  WeightTable& table = graph.weight_table;
  for (NamedWeight& weight : std::exchange(table.weights, {})) {
    std::erase_if(weight.views,
                  [&](const NamedWeight::Shown& view) { return uses.of(view.value).empty(); });
    if (weight.views.empty() && weight.fixed_digest.empty()) {
      table.unused.push_back(weight.name);
    } else {
      table.weights.push_back(std::move(weight));
    }
  }
}

}  // namespace

Taps::Taps(const EngineOptions& options)
    : unmatched_(options.only), keeps_own_outputs_(options.only.empty()) {
  unmatched_.insert(unmatched_.end(), options.taps.begin(), options.taps.end());
}

void Taps::add(GraphData& graph, const std::string& name, int value) {
  if (chosen_.insert(name).second &&
      std::ranges::count(graph.outputs, name, &GraphData::Port::name) == 0)
    graph.outputs.push_back({name, value});
}

void Taps::add_named(GraphData& graph) {
  if (unmatched_.empty()) return;
  prune(graph);
  const std::vector<Tappable> all = tappable_in(graph, tensors_);
  for (const std::string& glob : std::exchange(unmatched_, {})) {
    const std::vector<Tappable> found = matching(glob, all);
    if (found.empty()) unmatched_.push_back(glob);
    for (const Tappable& each : found) add(graph, each.name, each.value);
  }
}

void Taps::finish(GraphData& graph) {
  add_named(graph);
  for (const std::string& glob : std::exchange(unmatched_, {})) {
    std::vector<std::string> names;
    for (const Tappable& each : tappable_in(graph, tensors_)) names.push_back(each.name);
    const std::string subject =
        formatted("{} is no output or inner tensor{}", glob, suggestion(glob, names));
    for (const Tappable& each : about(subject, [&] { return node_results(glob, graph); }))
      add(graph, each.name, each.value);
  }
  if (keeps_own_outputs_) return;
  std::erase_if(graph.outputs,
                [&](const GraphData::Port& output) { return !chosen_.contains(output.name); });
  prune(graph);
  forget_unread_weights(graph);
}

std::string without_count(const std::string& name) {
  const std::size_t mark = name.rfind('#');
  const bool has_count = mark != std::string::npos && parse_integer(name.substr(mark + 1));
  return has_count ? name.substr(0, mark) : name;
}

}  // namespace opweld

#include "graph/uses.hpp"

#include <algorithm>

namespace opweld {
namespace {

// Visits each value that a node reads, with its position.
template <class Visit>
void for_each_read(const GraphData& graph, const GraphData::Node& node, const Visit& visit) {
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.inputs[i] < 0) continue;
    visit(node.inputs[i], i);
    if (graph.size_holders.empty()) continue;
    for (const int holder : graph.holders_of_sizes(graph.values[node.inputs[i]].operand.values))
      visit(holder, Use::as_extent);
  }
}

}  // namespace

Uses::Uses(GraphData& graph, Unlinked) : graph_(graph), entries_(graph.values.size()) {
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    const int value = graph.outputs[i].value;
    list_of(value).push_back({nullptr, i});
    for (const int holder : graph.holders_of_sizes(graph.values[value].operand.values))
      list_of(holder).push_back({nullptr, Use::as_extent});
  }
}

Uses::Uses(GraphData& graph) : Uses(graph, Unlinked()) {
  for (GraphData::Node& node : graph.nodes) link(node);
}

Uses::Entry& Uses::entry_of(int value) {
  if (value >= std::ssize(entries_)) entries_.resize(graph_.values.size());
  return entries_.at(value);
}

std::vector<Use>& Uses::list_of(int value) { return entry_of(value).uses; }

GraphData::Node* Uses::source(int value) const {
  return value >= 0 && value < std::ssize(entries_) ? entries_[value].source : nullptr;
}

std::span<const Use> Uses::of(int value) const {
  if (value < 0 || value >= std::ssize(entries_)) return {};
  return entries_[value].uses;
}

GraphData::Node* Uses::sole_reader(int value) const {
  const std::span<const Use> uses = of(value);
  const auto is_by_first = [&](const Use& use) { return use.node == uses[0].node; };
  return !uses.empty() && std::ranges::all_of(uses, is_by_first) ? uses[0].node : nullptr;
}

bool Uses::is_output(int value) const {
  return std::ranges::count(of(value), nullptr, &Use::node) > 0;
}

void Uses::link(GraphData::Node& node) {
  for_each_read(graph_, node, [&](int value, int position) {
    list_of(value).push_back({&node, position});
  });
  for (const int output : node.outputs) entry_of(output).source = &node;
}

std::vector<int> Uses::unlink(GraphData::Node& node) {
  std::vector<int> values;
  for_each_read(graph_, node, [&](int value, int) {
    std::erase_if(list_of(value), [&](const Use& use) { return use.node == &node; });
    values.push_back(value);
  });
  for (const int output : node.outputs) {
    if (source(output) == &node) entry_of(output).source = nullptr;
  }
  return values;
}

}  // namespace opweld

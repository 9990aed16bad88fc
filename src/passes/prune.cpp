#include <algorithm>

#include "core/dim/dim_node.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// A data-dependent extent is named after the node that writes it.
void mark_size_sources(const Shape& dims, std::vector<std::string>& names) {
  for (const Dim& dim : dims) {
    substitute(dim, [&](const Dim& symbol) {
      const std::string_view name = symbol_name(symbol);
      if (name.find('.') != std::string_view::npos) {
        names.emplace_back(name.substr(0, name.rfind('.')));
      }
      return symbol;
    });
  }
}

}  // namespace

void prune(GraphData& graph) {
  std::vector<bool> needed(graph.values.size());
  std::vector<std::string> size_sources;
  const auto need = [&](int value) {
    if (value < 0) return;
    needed[value] = true;
    mark_size_sources(graph.values[value].operand.values, size_sources);
  };
  for (const GraphData::Port& port : graph.outputs) need(port.value);
  std::vector<GraphData::Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(),
                     [&](int value) { return needed[value]; }) &&
        std::count(size_sources.begin(), size_sources.end(), node->name) == 0) {
      continue;
    }
    for (const int input : node->inputs) need(input);
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
}

}  // namespace opweld

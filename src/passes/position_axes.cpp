#include "passes/position_axes.hpp"

#include <algorithm>

namespace opweld {
namespace {

using Node = GraphData::Node;

struct Tracer {
  const GraphData& graph;
  std::map<int, std::size_t> axes;

  void through_transpose(const Node& node) {
    const auto order = node.attributes.at("order").as<std::vector<std::int64_t>>();
    const int x = node.input("x");
    const int y = node.outputs[0];
    if (order.empty() || order[0] != 0) return;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const auto source = static_cast<std::size_t>(order[i]);
      if (axes.contains(x) && axes[x] == source) axes.emplace(y, i);
      if (axes.contains(y) && axes[y] == i) axes.emplace(x, source);
    }
  }

  void pass_on(int from, int to, bool keeps_rank) {
    if (!axes.contains(from) || to < 0) return;
    const Shape& a = graph.values[from].operand.shape;
    const Shape& b = graph.values[to].operand.shape;
    const auto count = static_cast<std::ptrdiff_t>(axes[from]) + 1;
    if (count > std::ssize(a) || count > std::ssize(b) || (keeps_rank && a.size() != b.size()))
      return;
    if (identical(Shape(a.begin(), a.begin() + count), Shape(b.begin(), b.begin() + count)))
      axes.emplace(to, axes[from]);
  }

  void visit(const Node& node) {
    if (node.is("attention")) {
      for (const int value : {node.input("q"), node.input("k"), node.input("v"), node.outputs[0]})
        axes.emplace(value, 2);
    } else if (node.is("transpose")) {
      through_transpose(node);
    } else if (node.is("reshape") || treats_rows_alone(node)) {
      for (const int input : node.inputs) {
        for (const int output : node.outputs) {
          pass_on(input, output, !node.is("reshape"));
          pass_on(output, input, !node.is("reshape"));
        }
      }
    }
  }
};

}  // namespace

bool treats_rows_alone(const Node& node) {
  return node.definition->schema().has(Trait::rowwise) ||
         node.definition->schema().is_elementwise_formula();
}

std::map<int, std::size_t> position_axes(const GraphData& graph) {
  Tracer tracer{graph};
  const auto visit = [&](const Node& node) { tracer.visit(node); };
  for (bool grew = true; grew;) {
    const std::size_t known = tracer.axes.size();
    std::for_each(graph.nodes.begin(), graph.nodes.end(), visit);
    std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), visit);
    grew = tracer.axes.size() > known;
  }
  return tracer.axes;
}

}  // namespace opweld

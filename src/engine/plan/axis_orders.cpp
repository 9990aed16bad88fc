#include "engine/plan/axis_orders.hpp"

#include "builtins/arrangement.hpp"
#include "core/integer.hpp"

namespace opweld {
namespace {

bool has_channels_last(const Order& order) {
  return order.size() > 2 && order == with_innermost(order.size(), 1);
}

Order order_for(const GraphData& graph, const std::vector<Order>& known, const Use& use,
                const Shape& shape) {
  if (use.node == nullptr) return row_major(shape.size());
  const Schema& schema = use.node->definition->schema();
  const int result = use.node->outputs[0];
  if (schema.has(Trait::channels_last) && shape.size() == 4) return channels_last;
  if (use.node->is("transpose")) {
    const auto moved = use.node->attributes.at("order").as<Axes>();
    Order order = known[result];
    for (int& axis : order) axis = static_cast<int>(axis_index(moved[axis], moved.size()));
    return order;
  }
  // A signal is convolved as an image of one row.
  const Shape& made = graph.values[result].operand.shape;
  const bool keeps_channels = shape.size() > 2 && has_channels_last(known[result]) &&
                              identical(shape[0], made[0]) && identical(shape[1], made[1]);
  if (keeps_channels && use.node->is("reshape")) return with_innermost(shape.size(), 1);
  if (!schema.is_formula() || schema.is_view() || schema.has(Trait::rowwise))
    return row_major(shape.size());
  // A map can transpose as it goes. A reduction cannot, so what it feeds has a say.
  const bool passes_on = has_channels_last(known[result]) && made.size() == shape.size();
  return passes_on ? known[result] : keeps_channels ? with_innermost(shape.size(), 1) : Order();
}

}  // namespace

std::vector<Order> preferred_orders(const GraphData& graph, const Uses& uses) {
  std::vector<Order> orders(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const int value : node->outputs) {
      for (const Use& use : uses.of(value)) {
        const Order order = order_for(graph, orders, use, graph.values[value].operand.shape);
        if (orders[value].empty() || has_channels_last(order)) orders[value] = order;
      }
    }
  }
  return orders;
}

}  // namespace opweld

// A trial run shows most ways in which a model mixes the rows of a batch. This file finds those
// that only some data would show, such as a clamp by the batch's largest element.
#include "serving/row_mixing.hpp"

#include "core/dim/dim_node.hpp"
#include "core/integer.hpp"
#include "core/text.hpp"
#include "engine/open.hpp"

namespace opweld::serving {
namespace {

class BatchSymbols {
 public:
  explicit BatchSymbols(const Plan& plan) {
    for (const Port& port : plan.inputs) {
      if (!has_ranged_rows(port)) continue;
      for_each_symbol(port.operand.shape[0],
                      [&](const Dim& symbol) { names_.emplace(symbol_name(symbol)); });
    }
  }

  bool empty() const { return names_.empty(); }
  bool are_in(const Dim& extent) const {
    return std::ranges::any_of(names_,
                               [&](const std::string& name) { return mentions(extent, name); });
  }
  std::int64_t axes_in(const Shape& shape) const {
    return std::ranges::count_if(shape, [&](const Dim& extent) { return are_in(extent); });
  }

 private:
  std::set<std::string> names_;
};

class RowTracer {
 public:
  RowTracer(const GraphData& graph, const BatchSymbols& batch)
      : graph_(graph), batch_(batch), has_data_(graph.values.size()) {
    for (const GraphData::Port& input : graph.inputs) has_data_[input.value] = true;
  }

  std::string run() {
    for (const GraphData::Node& node : graph_.nodes) {
      if (node.is("shape_of")) continue;
      if (const char* what = mixing_by(node)) return formatted("{} {}", node.name, what);
      const bool reads_data =
          std::ranges::any_of(node.inputs, [&](int id) { return has_data(id); });
      for (const int output : node.outputs) has_data_[output] = reads_data;
    }
    return "";
  }

 private:
  const Shape& shape_of(int value) const { return graph_.values[value].operand.shape; }
  bool has_data(int value) const { return value >= 0 && has_data_[value]; }
  bool has_rows(int value) const { return has_data(value) && batch_.axes_in(shape_of(value)) > 0; }

  const char* mixing_by(const GraphData::Node& node) const {
    if (std::ranges::none_of(node.inputs, [&](int id) { return has_rows(id); })) return nullptr;
    for (const int output : node.outputs) {
      const std::int64_t axes = batch_.axes_in(shape_of(output));
      if (axes != 1) return axes == 0 ? "reduces the first axis" : "pairs each row with the others";
    }
    // Indices that follow from shapes alone are how exports spell a broadcast.
    const bool follows_axis =
        node.is("softmax|log_softmax|cumsum|sort|topk|flip|unfold") ||
        (node.is("gather|take_along_axis|scatter") && has_data(node.input("indices")));
    if (!follows_axis) return nullptr;
    const Shape& shape = shape_of(node.inputs[0]);
    const auto axis = node.attributes.at("axis").as<std::int64_t>();
    return !shape.empty() && batch_.are_in(shape[axis_index(axis, shape.size())])
               ? "works along the first axis"
               : nullptr;
  }

  const GraphData& graph_;
  const BatchSymbols& batch_;
  std::vector<bool> has_data_;  ///< For each value, whether it follows from the inputs' elements.
};

// An engine file runs without the packs whose kernels it holds, but its graph needs them.
bool has_readable_graph(const LoadedEngine& engine) {
  const SavedGraph graph = engine.file.recipe.graph();
  const auto is_known = [&](const SavedGraph::Node& node) {
    const auto is_it = [&](const DefinitionPointer& op) { return op->schema().id == node.op; };
    return node.op.space() == "opweld" || std::ranges::any_of(engine.code.operators, is_it);
  };
  return !graph.outputs.empty() && std::ranges::all_of(graph.nodes, is_known);
}

}  // namespace

bool has_ranged_rows(const Port& input) {
  const Operand& operand = input.operand;
  return !operand.has_values && !operand.shape.empty() && !operand.shape[0].is_constant();
}

std::string find_row_mixing(const LoadedEngine& engine, std::span<const std::size_t> outputs) {
  const Plan& plan = engine.plan();
  const BatchSymbols batch(plan);
  if (batch.empty()) return "no input has a range on its first axis";
  for (const Port& port : plan.inputs) {
    if (batch.axes_in(port.extents()) > (has_ranged_rows(port) ? 1 : 0))
      return formatted("the input {} has the number of rows on a later axis", port.name);
  }
  for (const std::size_t i : outputs) {
    const Port& port = plan.outputs[i];
    const Shape& shape = port.operand.shape;
    const auto follows_data = [&](const Dim& extent) {
      return plan.schedule.mentions_number(extent) ||
             !identical(at_upper_bounds(extent, engine.sizes), extent);
    };
    if (std::ranges::any_of(shape, follows_data))
      return formatted("the shape of the output {} depends on the data", port.name);
    // TensorRT works some extents out itself, and then only a trial tells.
    if (shape.empty() ||
        (!engine.bind_outputs && (batch.axes_in(shape) != 1 || !batch.are_in(shape[0]))))
      return formatted("the output {} is {}, so it has no row for each input row", port.name,
                       shape);
  }
  if (!has_readable_graph(engine)) return "";
  const GraphData graph = graph_in(engine.file, engine.code.operators);
  return RowTracer(graph, batch).run();
}

}  // namespace opweld::serving

#include "engine/plan/lowering.hpp"

#include "core/layout.hpp"
#include "core/progress.hpp"
#include "core/text.hpp"
#include "engine/plan/axis_orders.hpp"
#include "engine/plan/markers.hpp"

namespace opweld {
namespace {

// For each node, when a run needs it. What only optional outputs need is left out without them, as
// far as that has no effect but its results.
std::vector<Condition> needs_of(const GraphData& graph, const Uses& uses) {
  std::vector<Condition> needs(graph.nodes.size(), true);
  const auto need_of = [&](const Use& use) -> Condition {
    if (use.node != nullptr) return needs[use.node - graph.nodes.data()];
    if (use.position < 0 || !graph.outputs[use.position].options.fill) return true;
    return Dim::symbol(omission_symbol(graph.outputs[use.position].name), 0, 1) == 0;
  };
  for (std::size_t i = needs.size(); i-- > 0;) {
    const GraphData::Node& node = graph.nodes[i];
    if (!node.definition->schema().is_formula() && !node.is("linear")) continue;
    needs[i] = std::ranges::all_of(node.outputs, [&](int value) { return uses.of(value).empty(); });
    for (const int value : node.outputs) {
      for (const Use& use : uses.of(value)) needs[i] = needs[i] || need_of(use);
    }
  }
  return needs;
}

// For each node, globs for the layers whose tensors it stores in 16 bits, though the model states
// f32. A node that has any must refuse an overflow.
std::vector<std::set<std::string>> narrowed_layers_of(const GraphData& graph, const Uses& uses) {
  std::vector<std::set<std::string>> layers(graph.nodes.size());
  for (std::size_t i = layers.size(); i-- > 0;) {
    // A tensor that a pass has added, as when it packs GEMMs, stands for those made from it.
    std::set<std::string> later;
    for (const int output : graph.nodes[i].outputs) {
      const GraphData::Value& value = graph.values[output];
      if (value.operand.dtype != f16 && value.operand.dtype != bf16) continue;
      if (value.is_narrowed()) layers[i].insert(value.narrowed_in);
      for (const Use& use : uses.of(output)) {
        if (use.node == nullptr) continue;
        const std::set<std::string>& readers = layers[use.node - graph.nodes.data()];
        later.insert(readers.begin(), readers.end());
      }
    }
    if (layers[i].empty()) layers[i] = std::move(later);
  }
  return layers;
}

class Lowering {
 public:
  Lowering(GraphData& graph, Scheduler& scheduler, SharedPlacement& shared)
      : graph_(graph),
        uses_(graph),
        orders_(preferred_orders(graph, uses_)),
        narrowed_layers_(narrowed_layers_of(graph, uses_)),
        scheduler_(scheduler),
        shared_(shared),
        markers_(graph, scheduler),
        placed_(graph.values.size()) {}

  void run() {
    for (const GraphData::Port& output : graph_.outputs) {
      first_output_.emplace(output.value, output.name);
    }
    const std::vector<Condition> needs = needs_of(graph_, uses_);
    Progress progress;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      progress.update(
          formatted("tuning {} of {}: {}", i + 1, graph_.nodes.size(), graph_.nodes[i].name));
      if (needs[i].always()) {
        add_node(i);
        continue;
      }
      const Condition outside = scheduler_.condition();
      scheduler_.run_only_if(outside && needs[i]);
      add_node(i);
      scheduler_.run_only_if(outside);
    }
    for (const GraphData::Port& output : graph_.outputs) {
      if (written_.contains(output.name)) continue;
      const Placed& target = shared_.destination(output.name, graph_.values[output.value].operand);
      scheduler_.copy(placed(output.value), target, output.name);
    }
  }

 private:
  const Placed& placed(int id) {
    std::optional<Placed>& slot = placed_[id];
    return slot ? *slot : slot.emplace(shared_.source(graph_, id));
  }

  // The layouts that every reader of a value takes.
  std::vector<Layout> shared_layouts(int value) const {
    std::optional<std::vector<Layout>> shared;
    for (const auto& [node, position] : uses_.of(value)) {
      if (node == nullptr || position == Use::as_extent) continue;
      if (node->epilogue) return {};
      const std::vector<Layout>& taken = node->definition->schema().input_at(position).layouts;
      if (!shared) shared = taken;
      std::erase_if(*shared, [&](Layout layout) {
        return std::count(taken.begin(), taken.end(), layout) == 0;
      });
    }
    return shared.value_or(std::vector<Layout>());
  }

  void add_node(std::size_t index) {
    const GraphData::Node& node = graph_.nodes[index];
    Task task{.name = node.name,
              .definition = node.definition,
              .attributes = node.attributes,
              .epilogue = node.epilogue,
              .narrowed_layers = {narrowed_layers_[index].begin(), narrowed_layers_[index].end()}};
    const Request request = graph_.request_of(node);
    std::vector<std::string> sources;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      task.inputs.push_back(node.inputs[i] < 0 ? Placed() : placed(node.inputs[i]));
      const int region = task.inputs.back().location.region;
      if (region < 0) continue;
      sources.push_back(
          formatted("{} is {}", request.inputs[i].name, graph_.values[node.inputs[i]].name));
      if (scheduler_.schedule().regions[region].kind == Region::Kind::temporary &&
          needed_until_[region] <= index) {
        task.expendable.push_back(region);
      }
    }
    if (const auto outputs = markers_.add(node, task.inputs)) return keep_outputs(node, *outputs);
    if (node.epilogue) task.epilogue_operators = node.origin;
    // A fused formula names them in its own errors.
    if (!node.is("fused")) task.sources = join(sources);
    for (const int value : node.outputs) {
      task.outputs.push_back({std::nullopt, shared_layouts(value)});
      if (node.definition->schema().is_formula() && !orders_[value].empty()) {
        Operand& preferred = task.outputs.back().preferred = graph_.values[value].operand;
        preferred.strides = ordered_strides(preferred.shape, orders_[value]);
      }
      if (const auto output = first_output_.find(value); output != first_output_.end()) {
        task.outputs.back().destination =
            shared_.destination(output->second, graph_.values[value].operand);
        written_.insert(output->second);
      }
    }
    keep_outputs(node, scheduler_.add(std::move(task)));
  }

  void keep_outputs(const GraphData::Node& node, const std::vector<Placed>& outputs) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const int value = node.outputs[i];
      placed_[value] = outputs[i];
      std::size_t& until = needed_until_[outputs[i].location.region];
      // A loop may read it again.
      if (node.is("enter")) until = graph_.nodes.size();
      for (const Use& use : uses_.of(value)) {
        if (use.node != nullptr)
          until = std::max<std::size_t>(until, use.node - graph_.nodes.data());
      }
    }
  }

  const GraphData& graph_;
  Uses uses_;
  std::vector<std::vector<int>> orders_;
  std::vector<std::set<std::string>> narrowed_layers_;
  Scheduler& scheduler_;
  SharedPlacement& shared_;
  Markers markers_;
  std::vector<std::optional<Placed>> placed_;
  std::map<int, std::size_t> needed_until_;  ///< The last node that reads a region.
  std::map<int, std::string> first_output_;
  std::set<std::string> written_;  ///< The outputs that a node has made where they belong.
};

}  // namespace

void lower_graph(GraphData& graph, Scheduler& scheduler, SharedPlacement& shared) {
  Lowering(graph, scheduler, shared).run();
}

}  // namespace opweld

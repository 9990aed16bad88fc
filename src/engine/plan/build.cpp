#include "engine/plan/build.hpp"

#include <malloc.h>

#include <algorithm>
#include <set>

#include "bundle/compile.hpp"
#include "core/digest.hpp"
#include "core/layout.hpp"
#include "core/progress.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"
#include "device/cpu.hpp"
#include "engine/plan/axis_orders.hpp"
#include "engine/plan/markers.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {
namespace {

using Kind = Region::Kind;

// Tuning goes a node at a time, so the kernels that it will want are first compiled side by side.
void compile_ahead(const GraphData& graph, const Target& target, const Store& store) {
  std::set<std::string> seen;
  std::set<std::pair<std::string, std::string>> kernels;
  for (const GraphData::Node& node : graph.nodes) {
    if (!node.is_builtin()) continue;
    Request request = graph.request_of(node);
    request.scope.clear();
    if (!seen.insert(digest_of(node.definition->name() + wire::encode(request))).second) continue;
    const std::vector<ResolvedTactic> tactics = tactics_of(graph, node, target);
    for (const ResolvedTactic& tactic : tactics) {
      if (tactic.last_resort && &tactic != tactics.data()) continue;
      for (const Launch& launch : tactic.launches) kernels.emplace(launch.source, launch.entry);
    }
  }
  const std::vector<std::pair<std::string, std::string>> listed(kernels.begin(), kernels.end());
  for_each_in_parallel(std::ssize(listed), [&](std::int64_t i) {
    try {
      compile_cached(store, listed[i].first, listed[i].second, target.architecture);
    } catch (const std::exception&) {
      // The step that needs it will say so.
    }
  });
  // Each thread's heap keeps what the compiler freed, beside all that tuning will load.
  ::malloc_trim(0);
}

// Gives the scheduler a graph's nodes, with what only the whole graph can tell: who reads each
// value.
class Lowering {
 public:
  Lowering(GraphData& graph, const BuildSettings& settings, const Store& store)
      : graph_(graph),
        uses_(graph),
        orders_(preferred_orders(graph, uses_)),
        scheduler_(settings.target, settings.device, store, graph.typical),
        markers_(graph, scheduler_),
        placed_(graph.values.size()) {
    scheduler_.copy_with(own_operator("copy"));
  }

  BuiltPlan run(Plan plan) {
    for (const GraphData::Port& input : graph_.inputs) plan.inputs.push_back(add_input(input));
    for (const GraphData::Port& output : graph_.outputs) {
      first_output_.emplace(output.value, output.name);
    }
    Progress progress;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      progress.update(
          formatted("tuning {} of {}: {}", i + 1, graph_.nodes.size(), graph_.nodes[i].name));
      add_node(i);
    }
    for (const GraphData::Port& output : graph_.outputs) plan.outputs.push_back(add_output(output));
    plan.schedule = scheduler_.finish();
    plan_memory(plan);
    BuiltPlan built{std::move(plan), scheduler_.constants()};
    built.warnings = graph_.warnings;
    for (std::size_t i = 0; i < placed_.size(); ++i) {
      if (!placed_[i] || !graph_.values[i].is_constant()) continue;
      built.values[placed_[i]->location.region] = graph_.values[i];
    }
    return built;
  }

 private:
  Port add_input(const GraphData::Port& input) {
    Port port{input.name, graph_.values[input.value].operand};
    input_names_.insert(input.name);
    port.fill = input.options.fill;
    if (port.operand.has_values) return port;
    placed_[input.value] = scheduler_.place(port.operand, Kind::external);
    port.region = placed_[input.value]->location.region;
    if (port.fill) port.filled = scheduler_.place(port.operand, Kind::persistent).location.region;
    if (input.options.also.empty()) return port;

    const Placed staging = scheduler_.place(port.operand, Kind::persistent);
    port.staging = staging.location.region;
    const Dim type = Dim::symbol(type_symbol(port), 0, std::ssize(input.options.also));
    for (const DType dtype : input.options.also) {
      const Placed given =
          scheduler_.place(dense_operand(dtype, port.operand.shape), Kind::external);
      port.alternatives.push_back({dtype, given.location.region});
      scheduler_.add({.name = formatted("{} from {}", port.name, dtype),
                      .definition = own_operator("cast"),
                      .inputs = {given},
                      .attributes = {{"to", to_string(port.operand.dtype)}},
                      .outputs = {{staging}},
                      .runs = type == port.alternatives.size()});
    }
    return port;
  }

  const Placed& placed(int id) {
    std::optional<Placed>& slot = placed_[id];
    const GraphData::Value& value = graph_.values[id];
    if (slot) return *slot;
    return slot.emplace(
        value.is_constant()
            ? scheduler_.place_constant(value.operand, [value] { return materialize(value); })
            : Placed{value.operand});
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
              .epilogue = node.epilogue};
    const Request request = graph_.request_of(node);
    std::vector<std::string> sources;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      task.inputs.push_back(node.inputs[i] < 0 ? Placed() : placed(node.inputs[i]));
      const int region = task.inputs.back().location.region;
      if (region < 0) continue;
      sources.push_back(
          formatted("{} is {}", request.inputs[i].name, graph_.values[node.inputs[i]].name));
      if (scheduler_.schedule().regions[region].kind == Kind::temporary &&
          needed_until_[region] <= index) {
        task.expendable.push_back(region);
      }
    }
    if (const auto outputs = markers_.add(node, task.inputs)) return keep_outputs(node, *outputs);
    // A fused formula names them in its own errors.
    if (!node.is("fused")) task.sources = join(sources);
    for (const int value : node.outputs) {
      task.outputs.push_back({std::nullopt, shared_layouts(value)});
      if (node.definition->schema().is_formula() && !orders_[value].empty()) {
        Operand& preferred = task.outputs.back().preferred = graph_.values[value].operand;
        preferred.strides = ordered_strides(preferred.shape, orders_[value]);
      }
      if (const auto output = first_output_.find(value); output != first_output_.end()) {
        task.outputs.back().destination = destination(output->second, value);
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

  bool is_late(const std::string& name, const Operand& output) const {
    return input_names_.contains(name) || std::ranges::any_of(output.shape, [&](const Dim& extent) {
             return scheduler_.schedule().mentions_number(extent);
           });
  }

  const Placed& destination(const std::string& name, int value) {
    const Operand& operand = graph_.values[value].operand;
    if (!destinations_.contains(name)) {
      destinations_[name] =
          scheduler_.place(dense_operand(operand.dtype, operand.shape),
                           is_late(name, operand) ? Kind::persistent : Kind::external);
      destinations_[name].operand.scale = operand.scale;
    }
    return destinations_[name];
  }

  Port add_output(const GraphData::Port& output) {
    const bool is_written = destinations_.contains(output.name);
    const Placed& target = destination(output.name, output.value);
    if (!is_written) scheduler_.copy(placed(output.value), target, output.name);
    return {.name = output.name,
            .operand = target.operand,
            .region = target.location.region,
            .is_late = is_late(output.name, target.operand)};
  }

  const GraphData& graph_;
  Uses uses_;
  std::vector<std::vector<int>> orders_;
  Scheduler scheduler_;
  Markers markers_;
  std::vector<std::optional<Placed>> placed_;
  std::map<int, std::size_t> needed_until_;  ///< The last node that reads a region.
  std::set<std::string> input_names_;
  std::map<int, std::string> first_output_;
  std::map<std::string, Placed> destinations_;
};

}  // namespace

void run_passes(GraphData& graph, const BuildSettings& settings) {
  apply_numerics(graph, settings.numerics, settings.target, Gemms::fused);
  if (settings.tf32) allow_tf32(graph);
  run_pass(graph, "sharing", [&] { Editor(graph).share_equal_values(); });
  if (settings.numerics.skips_padding)
    run_pass(graph, "padding", [&] { skip_padding(graph, settings.target); });
  fuse(graph, settings.target);
}

BuiltPlan build_plan(GraphData graph, const BuildSettings& settings, const Store& store) {
  run_passes(graph, settings);
  if (settings.device && settings.target.is_cuda()) compile_ahead(graph, settings.target, store);
  Plan plan;
  for (const auto& [name, typical] : graph.typical.values()) {
    plan.symbols.push_back({name, typical});
  }
  return Lowering(graph, settings, store).run(std::move(plan));
}

}  // namespace opweld

#include "engine/plan/build.hpp"

#include <malloc.h>

#include <algorithm>
#include <set>

#include "builtins/builtins.hpp"
#include "bundle/compile.hpp"
#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"
#include "device/cpu.hpp"
#include "engine/plan/lowering.hpp"
#include "engine/plan/size_classes.hpp"
#include "passes/passes.hpp"
#include "schedule/overflow_scan.hpp"

namespace opweld {
namespace {

struct ClassGraph {
  SizeClass sizes;
  GraphData graph;
};

// The source and the entry of each.
std::set<std::pair<std::string, std::string>> kernels_for(std::vector<ClassGraph>& classes,
                                                          const Target& target) {
  std::set<std::pair<std::string, std::string>> kernels;
  for (auto& [sizes, graph] : classes) {
    const auto narrowed_layers = narrowed_layers_of(graph, Uses(graph));
    std::set<std::string> seen;
    for (const GraphData::Node& node : graph.nodes) {
      if (!node.is_builtin()) continue;
      Request request = graph.request_of(node);
      request.scope.clear();
      request.target = target;
      request.refuses_overflow = !narrowed_layers[&node - graph.nodes.data()].empty();
      if (!seen.insert(digest_of(node.definition->name() + wire::encode(request))).second) continue;
      std::vector<ResolvedTactic> tactics =
          about(node.name, [&] { return node.definition->tactics(request); });
      for (ResolvedTactic& tactic : tactics) {
        if ((tactic.last_resort && &tactic != tactics.data()) || sizes.within(tactic.guard).never())
          continue;
        add_overflow_scan(tactic, request, {});
        for (const Launch& launch : tactic.launches) kernels.emplace(launch.source, launch.entry);
      }
    }
  }
  return kernels;
}

// Tuning goes a node at a time, so the kernels that it will want are first compiled side by side.
void compile_ahead(std::vector<ClassGraph>& classes, const Target& target, const Store& store) {
  const auto kernels = kernels_for(classes, target);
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

// One for each kernel that steps of some size fall to at the typical shapes.
std::set<std::string> slow_step_warnings(const Plan& plan) {
  constexpr std::int64_t least_elements = 1 << 14;
  const Bindings typical = typical_bindings(plan);
  std::map<std::string, std::vector<const Step*>> steps_by_kernel;
  for (const Step& step : plan.typical_steps()) {
    // A step in a branch may make no sense at these values.
    if (!step.has_slow_resort || !plan.schedule.numbers.empty()) continue;
    const ResolvedTactic* tactic = step.tactic_at(typical);
    if (tactic != nullptr && step.is_slow_with(*tactic) &&
        volume(tactic->operands.back().shape).evaluate(typical) >= least_elements)
      steps_by_kernel[formatted("{} of {}", tactic->name, step.op.name)].push_back(&step);
  }
  std::set<std::string> warnings;
  for (const auto& [kernel, steps] : steps_by_kernel) {
    warnings.insert(formatted(
        "no fast kernel takes {}{}, so the last resort {} runs, which may be far slower",
        steps[0]->name, steps.size() > 1 ? formatted(" or {} more like it", steps.size() - 1) : "",
        kernel));
  }
  return warnings;
}

void run_shared_passes(GraphData& graph, const BuildSettings& settings) {
  apply_numerics(graph, settings.numerics, settings.target, Gemms::fused);
  if (settings.tf32) allow_tf32(graph);
  run_pass(graph, "sharing", [&] { Editor(graph).share_equal_values(); });
  if (settings.numerics.skips_padding)
    run_pass(graph, "padding", [&] { skip_padding(graph, settings.target); });
  fuse(graph, settings.target);
}

}  // namespace

void run_passes(GraphData& graph, const BuildSettings& settings) {
  run_shared_passes(graph, settings);
  fuse_for_sizes(graph, settings.target);
}

BuiltPlan build_plan(GraphData graph, const BuildSettings& settings, const Store& store) {
  run_shared_passes(graph, settings);
  BuiltPlan built;
  Plan& plan = built.plan;
  for (const auto& [name, typical] : graph.typical.values())
    plan.symbols.push_back({name, typical});
  Scheduler scheduler(settings.target, settings.device, store, graph.typical);
  scheduler.copy_with(own_operator("copy"));
  const Plan* precedent = settings.precedent;
  if (precedent != nullptr) scheduler.follow(precedent->schedule, precedent->schedule.steps);
  SharedPlacement shared(graph, scheduler, built);

  const std::vector<TunedClass> tuned = settings.has_one_plan
                                            ? std::vector<TunedClass>{{{}, graph.typical}}
                                            : size_classes(graph, settings.target);
  std::vector<ClassGraph> classes(tuned.size());
  for (std::size_t i = 1; i < tuned.size(); ++i) classes[i].graph = graph;
  classes[0].graph = std::move(graph);
  for (std::size_t i = 0; i < tuned.size(); ++i) {
    classes[i].sizes = tuned[i].sizes;
    classes[i].graph.typical = tuned[i].typical;
    fuse_for_sizes(classes[i].graph, settings.target);
  }
  if (settings.device && settings.target.is_cuda() && precedent == nullptr)
    compile_ahead(classes, settings.target, store);

  const auto steps = [&] { return static_cast<int>(scheduler.schedule().steps.size()); };
  for (auto& [sizes, own] : classes) {
    const int first = steps();
    scheduler.start_plan(sizes, own.typical);
    if (precedent != nullptr) scheduler.follow(precedent->schedule, precedent->steps_of(sizes));
    lower_graph(own, scheduler, shared);
    if (classes.size() > 1) plan.classes.push_back({sizes, first, steps()});
  }
  for (const GraphData::Port& output : classes[0].graph.outputs)
    plan.outputs.push_back(shared.add_output(output));
  plan.schedule = scheduler.finish();
  plan_memory(plan);
  built.constants = scheduler.constants();
  built.departures = scheduler.departures();
  built.warnings = slow_step_warnings(plan);
  built.warnings.merge(classes[0].graph.warnings);
  return built;
}

}  // namespace opweld

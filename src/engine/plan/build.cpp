#include "engine/plan/build.hpp"

#include <algorithm>
#include <set>

#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "engine/plan/compile_ahead.hpp"
#include "engine/plan/lowering.hpp"
#include "engine/plan/size_classes.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

struct ClassGraph {
  SizeClass sizes;
  GraphData graph;
};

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
    fuse_for_sizes(classes[i].graph, settings.target,
                   i == 0 ? TypicalSize::given : TypicalSize::representative);
  }
  CompileAhead ahead(settings.target, store);
  if (settings.device && settings.target.is_cuda() && precedent == nullptr) {
    for (auto& [sizes, own] : classes) ahead.add(own, sizes);
    ahead.start();
  }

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

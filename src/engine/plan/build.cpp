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

// Each starts as a copy of the graph.
std::vector<ClassGraph> class_graphs(GraphData graph, const BuildSettings& settings) {
  const std::vector<TunedClass> tuned = settings.has_one_plan
                                            ? std::vector<TunedClass>{{{}, graph.typical}}
                                            : size_classes(graph, settings.target);
  std::vector<ClassGraph> classes(tuned.size());
  for (std::size_t i = 1; i < tuned.size(); ++i) classes[i].graph = graph;
  classes[0].graph = std::move(graph);
  FoldedNorms folded;
  for (std::size_t i = 0; i < tuned.size(); ++i) {
    classes[i].sizes = tuned[i].sizes;
    classes[i].graph.typical = tuned[i].typical;
    fuse_for_sizes(classes[i].graph, settings.target,
                   i == 0 ? TypicalSize::given : TypicalSize::representative, folded);
  }
  return classes;
}

// The first `shared_values` are the same in all the graphs. The steps stay in the scheduler.
BuiltPlan lower_classes(std::vector<ClassGraph>& classes, std::size_t shared_values,
                        Scheduler& scheduler, const Plan* precedent) {
  const GraphData& graph = classes[0].graph;
  BuiltPlan built;
  Plan& plan = built.plan;
  for (const auto& [name, typical] : graph.typical.values())
    plan.symbols.push_back({name, typical});
  scheduler.copy_with(own_operator("copy"));
  if (precedent != nullptr) scheduler.follow(precedent->schedule, precedent->schedule.steps);
  SharedPlacement shared(graph, shared_values, scheduler, built);
  const auto steps = [&] { return static_cast<int>(scheduler.schedule().steps.size()); };
  for (auto& [sizes, own] : classes) {
    const int first = steps();
    scheduler.start_plan(sizes, own.typical);
    if (precedent != nullptr) scheduler.follow(precedent->schedule, precedent->steps_of(sizes));
    lower_graph(own, scheduler, shared);
    if (classes.size() > 1) plan.classes.push_back({sizes, first, steps()});
  }
  for (const GraphData::Port& output : graph.outputs)
    plan.outputs.push_back(shared.add_output(output));
  return built;
}

}  // namespace

void run_passes(GraphData& graph, const BuildSettings& settings) {
  run_shared_passes(graph, settings);
  FoldedNorms folded;
  fuse_for_sizes(graph, settings.target, TypicalSize::given, folded);
}

BuiltPlan build_plan(GraphData graph, const BuildSettings& settings, const Store& store) {
  run_shared_passes(graph, settings);
  const std::size_t shared_values = graph.values.size();
  std::vector<ClassGraph> classes = class_graphs(std::move(graph), settings);
  const Bindings& typical = classes[0].graph.typical;

  std::optional<CompileAhead> ahead;
  if (settings.device && settings.target.is_cuda() && settings.precedent == nullptr) {
    ahead.emplace(settings.target, store);
    Scheduler rehearsal(settings.target, std::nullopt, store, typical);
    rehearsal.rehearse([&](const Launch& launch) { ahead->add(launch); });
    lower_classes(classes, shared_values, rehearsal, nullptr);
    ahead->close();
  }

  Scheduler scheduler(settings.target, settings.device, store, typical);
  BuiltPlan built = lower_classes(classes, shared_values, scheduler, settings.precedent);
  built.plan.schedule = scheduler.finish();
  plan_memory(built.plan);
  built.constants = scheduler.constants();
  built.departures = scheduler.departures();
  built.warnings = slow_step_warnings(built.plan);
  built.warnings.merge(classes[0].graph.warnings);
  return built;
}

}  // namespace opweld

#include "engine/profile.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/progress.hpp"
#include "core/text.hpp"
#include "engine/execution.hpp"
#include "engine/loaded_engine.hpp"
#include "schedule/tuner.hpp"

namespace opweld {
namespace {

// A timer between two kernels would take as long as a small one does. So a step's time is how much
// longer a recorded graph runs for ending with it.
std::vector<double> by_prefixes(Execution& execution, const std::vector<std::size_t>& steps,
                                const Gpu& gpu) {
  const Handle stream = gpu.new_stream();
  Progress progress;
  std::vector<double> ends;
  for (const std::size_t last : steps) {
    progress.update(formatted("timing step {} of {}", ends.size() + 1, steps.size()));
    ends.push_back(measure(&gpu, stream.get(), true,
                           [&] { run_steps(execution, 0, last + 1, stream.get()); }));
  }
  // Noise only adds time, so each prefix's time is capped by the times of the longer prefixes.
  for (std::size_t i = ends.size(); i-- > 1;) ends[i - 1] = std::min(ends[i - 1], ends[i]);
  for (std::size_t i = ends.size(); i-- > 1;) ends[i] -= ends[i - 1];
  return ends;
}

std::vector<double> one_by_one(Execution& execution, const std::vector<std::size_t>& steps,
                               const Gpu* gpu) {
  constexpr int passes = 5;
  std::vector<double> best(steps.size(), HUGE_VAL);
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      best[i] = std::min(best[i], time_once(gpu, nullptr, [&] {
                           run_steps(execution, steps[i], steps[i] + 1, nullptr);
                         }));
    }
  }
  return best;
}

}  // namespace

std::vector<TimedStep> profile_steps(const Engine& engine, const Tensors& buffers) {
  Execution execution = engine.execution();
  execution.enqueue(buffers);
  execution.synchronize();
  const Gpu* gpu = state_of(engine).code.gpu.get();
  const Plan& plan = state_of(engine).plan();
  const Bindings bindings = bindings_of(execution);
  std::vector<std::size_t> steps(plan.schedule.steps.size());
  std::iota(steps.begin(), steps.end(), 0);
  for (const ClassSteps& each : plan.classes) {
    if (each.sizes.holds().evaluate(bindings)) continue;
    std::erase_if(steps, [&](std::int64_t i) { return i >= each.first && i < each.end; });
  }
  const std::vector<double> times = gpu != nullptr && engine.capture_obstacle().empty()
                                        ? by_prefixes(execution, steps, *gpu)
                                        : one_by_one(execution, steps, gpu);
  std::vector<TimedStep> timed;
  for (const std::size_t i : steps) {
    const Step& step = plan.schedule.steps[i];
    const ResolvedTactic* ran = step.runs.evaluate(bindings) ? step.tactic_at(bindings) : nullptr;
    timed.push_back({&step, ran != nullptr ? ran : step.tactics.data(), times[timed.size()],
                     ran != nullptr ? work_of(step, *ran, bindings) : Work()});
  }
  return timed;
}

}  // namespace opweld

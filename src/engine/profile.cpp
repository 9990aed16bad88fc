#include "engine/profile.hpp"

#include <algorithm>
#include <cmath>

#include "core/progress.hpp"
#include "core/text.hpp"
#include "engine/execution.hpp"
#include "engine/loaded_engine.hpp"
#include "schedule/tuner.hpp"

namespace opweld {
namespace {

// A timer between two kernels would take as long as a small one does. So a step's time is how much
// longer a recorded graph runs for ending with it.
std::vector<double> by_prefixes(Execution& execution, std::size_t steps, const Gpu& gpu) {
  const Handle stream = gpu.new_stream();
  Progress progress;
  std::vector<double> ends;
  for (std::size_t end = 1; end <= steps; ++end) {
    progress.update(formatted("timing step {} of {}", end, steps));
    ends.push_back(
        measure(&gpu, stream.get(), true, [&] { run_steps(execution, 0, end, stream.get()); }));
  }
  // Noise only adds time, so no prefix takes longer than a longer one did.
  for (std::size_t i = steps; i-- > 1;) ends[i - 1] = std::min(ends[i - 1], ends[i]);
  for (std::size_t i = steps; i-- > 1;) ends[i] -= ends[i - 1];
  return ends;
}

std::vector<double> one_by_one(Execution& execution, std::size_t steps, const Gpu* gpu) {
  constexpr int passes = 5;
  std::vector<double> best(steps, HUGE_VAL);
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t i = 0; i < steps; ++i) {
      best[i] = std::min(best[i],
                         time_once(gpu, nullptr, [&] { run_steps(execution, i, i + 1, nullptr); }));
    }
  }
  return best;
}

}  // namespace

std::vector<double> profile_steps(const Engine& engine, const Tensors& buffers) {
  Execution execution = engine.execution();
  execution.enqueue(buffers);
  execution.synchronize();
  const Gpu* gpu = engine.loaded().code.gpu.get();
  const std::size_t steps = engine.loaded().plan().schedule.steps.size();
  return gpu != nullptr && engine.capture_obstacle().empty() ? by_prefixes(execution, steps, *gpu)
                                                             : one_by_one(execution, steps, gpu);
}

}  // namespace opweld

// The time of each step of an engine.
#pragma once

#include "engine/work.hpp"
#include "opweld/engine.hpp"

namespace opweld {

struct TimedStep {
  const Step* step;
  const ResolvedTactic* tactic;
  double microseconds = 0;
  Work work;
};

/// The steps of the plan for these sizes, on buffers as `enqueue` takes them.
std::vector<TimedStep> profile_steps(const Engine& engine, const Tensors& buffers);

}  // namespace opweld

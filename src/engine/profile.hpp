// The time of each step of an engine.
#pragma once

#include "opweld/engine.hpp"

namespace opweld {

/// Microseconds for each step, on buffers as `enqueue` takes them.
std::vector<double> profile_steps(const Engine& engine, const Tensors& buffers);

}  // namespace opweld

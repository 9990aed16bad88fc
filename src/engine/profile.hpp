// The time of each step of an engine.
#pragma once

#include "opweld/engine.hpp"

namespace opweld {

/// Microseconds for each step, on buffers as `enqueue` takes them.
std::vector<double> profile_steps(const Engine& engine, const Tensors& buffers);

/// Runs the steps `begin..end` again, on the buffers of the last `enqueue`.
void run_steps(Execution& execution, std::size_t begin, std::size_t end, Stream stream);

}  // namespace opweld

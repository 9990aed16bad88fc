// What opweld's own code may do with an execution.
#pragma once

#include <span>

#include "opweld/engine.hpp"

namespace opweld {

struct NamedBuffer {
  std::string_view name;
  const Tensor* tensor;
};

/// As `Execution::enqueue`, for a caller that would have to copy its buffers into a map.
void enqueue(Execution& execution, std::span<const NamedBuffer> buffers, Stream stream);

/// The values of the symbols in the last `enqueue`.
const Bindings& bindings_of(Execution& execution);

/// As `Execution::run`, but it gives only the outputs at these positions. It allocates them in the
/// engine's order, which `outputs` must have.
Tensors run_for(Execution& execution, std::span<const std::size_t> outputs, const Tensors& inputs,
                const RunOptions& options);

bool are_on_host(const Tensors& tensors);

/// Runs the steps `begin..end` again, on the buffers of the last `enqueue`.
void run_steps(Execution& execution, std::size_t begin, std::size_t end, Stream stream);

}  // namespace opweld

// Where one batch at a time runs: parts are copied together, run, and cut apart again.
#pragma once

#include "engine/execution_pool.hpp"
#include "serving/batching.hpp"

namespace opweld::serving {

using Parts = std::span<const Part* const>;

struct Outcome {
  Tensors outputs;
  std::exception_ptr error;
};

class Lane {
 public:
  explicit Lane(const Engine& engine);

  /// The outputs of each part, which share no memory. The parts are of one kind.
  std::vector<Tensors> run(const Batching& batching, Parts parts);

  /// The same, but if the batch fails, its halves run apart, until each error is one part's own.
  void run_isolating_errors(const Batching& batching, Parts parts, std::span<Outcome> outcomes);

 private:
  Tensors run_as_it_is(const Batching& batching, const Part& part);
  Tensors gather(const Batching& batching, Parts parts);
  Tensor tensor_in(Buffer& buffer, DType dtype, const Extents& shape) const;

  std::shared_ptr<const Gpu> gpu_;
  StreamedExecution own_;
  // For a batch's tensors on the host. They are pinned if there is a GPU.
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

}  // namespace opweld::serving

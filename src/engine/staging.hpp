// An execution's own memory for inputs and outputs. Its addresses stay as the shapes change, so
// that one recorded CUDA graph serves every run at a shape.
#pragma once

#include "device/gpu.hpp"
#include "engine/plan/plan.hpp"

namespace opweld {

/// A port's position counts the inputs, and then the outputs.
class Staging {
 public:
  Staging(const Plan& plan, const Gpu* gpu);

  /// Whether one more copy of a tensor costs less than launching each kernel apart would.
  bool is_small(DType dtype, const Extents& shape) const;

  Tensor on_device(std::size_t position, DType dtype, const Extents& shape);
  /// Host memory, which the GPU copies to and from while the host goes on.
  Tensor pinned(std::size_t position, DType dtype, const Extents& shape);

 private:
  struct Room {
    std::int64_t first_bytes = 0;  ///< Enough for any small tensor of the port.
    Buffer on_device;
    Buffer pinned;
  };

  const Gpu* gpu_;
  std::int64_t small_bytes_;
  std::vector<Room> rooms_;
};

}  // namespace opweld

// An execution's memory for the regions that follow the shapes.
#pragma once

#include "device/gpu.hpp"
#include "engine/plan/plan.hpp"

namespace opweld {

class Slots {
 public:
  /// It keeps the addresses of the slots' regions up to date in `regions`.
  Slots(const Plan& plan, const Gpu* gpu, std::vector<void*>& regions);

  /// See Runner::Reserve. Returns whether the slot has moved.
  bool reserve(int region, std::int64_t kept, std::int64_t bytes, Stream stream);

  /// For when a caller's CUDA graph has the slots' addresses: memory that they outgrow stays.
  void pin() { is_pinned_ = true; }

 private:
  const Plan& plan_;
  const Gpu* gpu_;
  std::vector<void*>& regions_;
  std::vector<int> slot_of_;  ///< By region.
  std::vector<Buffer> buffers_;
  std::vector<Buffer> outgrown_;
  bool is_pinned_ = false;
};

}  // namespace opweld

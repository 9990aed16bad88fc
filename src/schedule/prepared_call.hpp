// The tuned schedule of one operator for one class of shapes.
#pragma once

#include <atomic>
#include <mutex>

#include "opweld/pack.hpp"
#include "schedule/runner.hpp"
#include "schedule/shape_class.hpp"

namespace opweld {

class Scheduler;
struct Placed;
struct Task;

/// A dense tensor from the caller's allocator if there is one, else from ours.
Tensor allocate_with(const Allocator& allocator, DType dtype, const Extents& shape, Device device);

/// What a host needs of its results.
struct CallStyle {
  bool dense = false;      ///< A pointwise operator's are row-major too.
  bool at_bounds = false;  ///< They keep their upper bounds, so the host waits for no size.
};

/// One call's arguments, which the caller has checked.
struct CallArguments {
  const ShapeClass& shapes;
  const Given& inputs;
  const Attributes& attributes;
  const CallOptions& options;
  Device device;
  CallStyle style;
};

/// Threads may share it. The tensor at position i among the inputs and outputs is in region i.
class PreparedCall {
 public:
  enum class Tuning { on_device, only_stored };

  PreparedCall(const DefinitionPointer& definition, const CallArguments& call, Tuning tuning);

  /// Whether it is for this call of its class. A tactic may have needed some extents as constants.
  bool serves(const ShapeClass& shapes) const { return shapes.has(fixed_); }

  std::vector<Tensor> run(const CallArguments& call);

  /// Whether a caller's CUDA graph has recorded it, and so needs its kernels for ever.
  bool was_captured() const { return was_captured_; }

 private:
  struct Context {
    Context(const Schedule& schedule, const Code& code)
        : runner(schedule, code), regions(schedule.regions.size()) {}
    Runner runner;
    std::vector<void*> regions;
    Bindings bindings;
  };

  struct Output {
    Operand operand;
    Shape bounds;
    Extents order;  ///< Of its axes in memory, if it is allocated and not dense.
    int alias = -1;
  };

  void bind_values(const CallArguments& call, Bindings& bindings) const;
  Placed place(Scheduler& scheduler, const Operand& operand, const void* address);
  Placed place_output(Scheduler& scheduler, const Task& task, Output& output, const Operand& given,
                      const void* address);
  Tensor memory_for(std::size_t index, const CallArguments& call, const Bindings& bindings) const;
  std::unique_ptr<Context> take_context();

  const Schema& schema_;
  bool is_dense_;
  ShapeClass::Fixed fixed_;
  Schedule schedule_;
  Code code_;
  std::vector<Output> outputs_;
  std::vector<std::string> addresses_;
  std::atomic<bool> was_captured_ = false;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
  std::vector<std::unique_ptr<Context>> captured_;  ///< Their faults belong to replays.
};

}  // namespace opweld

// Running a schedule: the one place where guards are tested, arguments packed and kernels launched.
#pragma once

#include <functional>
#include "device/gpu.hpp"
#include "operator/definition.hpp"
#include "schedule/schedule.hpp"

namespace opweld {

/// The code that a schedule needs, loaded once. Immutable once built, so runners may share it.
struct Code {
  std::shared_ptr<const Gpu> gpu;  ///< Null on the CPU.
  int max_shared_bytes = 0;
  std::map<std::string, Handle> modules;     ///< By digest.
  std::vector<DefinitionPointer> operators;  ///< At least those whose steps have callbacks.

  void load(const StoredImage& image);
};

/// Loads a schedule's images on a device.
Code load_code(const Schedule& schedule, Device device, const Target& target,
               std::vector<DefinitionPointer> operators);

/// The view of an operand at these symbol values.
View view_of(const Operand& operand, const Bindings& bindings, void* data);

/// The state of one run at a time. The schedule and the code must outlive it.
class Runner {
 public:
  /// Gives a region room for `bytes`, and keeps its first `kept`. It may change the regions'
  /// addresses.
  using Reserve = std::function<void(int region, std::int64_t kept, std::int64_t bytes, Stream)>;

  /// `reserve` is needed if a step has reservations. `spare` is mapped host memory for the kernels'
  /// faults, which saves a caller who makes many runners the slow allocation.
  Runner(const Schedule& schedule, const Code& code, Reserve reserve = {},
         const Buffer& spare = {});
  ~Runner();

  /// Runs or enqueues the steps `begin..end`. `regions` has each region's address. Data-dependent
  /// extents that a step needs on the host are added to `bindings`. Allocates nothing once it has
  /// seen the shapes.
  void run(std::span<void* const> regions, Bindings& bindings, Stream stream, std::size_t begin = 0,
           std::size_t end = SIZE_MAX);

  /// Waits for `stream`, throws any fault that a kernel raised, and binds every data-dependent
  /// extent.
  void finish(std::span<void* const> regions, Bindings& bindings, Stream stream);

  /// Clears every fault that kernels have raised so far, and returns the message of the earliest.
  std::string take_fault();

  /// Whether `finish` has anything to read.
  bool needs_finish() const { return can_fault() || !schedule_.sizes.empty(); }
  bool can_fault() const { return faults_.data != nullptr; }

 private:
  class StepRunner;

  std::string abandon(Stream stream);
  void notice_changes(const Bindings& bindings);
  void prepare(const Step& step, const Bindings& bindings, Stream stream) const;
  void assign(const Step& step, Bindings& bindings);
  void read_size(const PlacedSize& placed, std::span<void* const> regions, Bindings& bindings,
                 Stream stream) const;

  const Schedule& schedule_;
  const Code& code_;
  Reserve reserve_;
  Buffer faults_;
  // What follows from the shapes is worked out again only once they have changed.
  std::vector<std::int64_t> seen_;          ///< The bindings' values.
  std::int64_t version_ = 0;                ///< Counts their changes, but for those of addresses.
  std::int64_t exact_version_ = 0;          ///< Counts all their changes.
  std::vector<std::int64_t> prepared_for_;  ///< Each step's version.
  std::vector<std::int64_t> assigned_;
  std::vector<StepRunner> steps_;
};

}  // namespace opweld

// Timing a tactic on the live device.
#pragma once

#include "core/files/store.hpp"
#include "schedule/runner.hpp"

namespace opweld {

struct Timing {
  double microseconds = 0;
  std::string choice;  ///< A callback's fastest candidate.

  static auto fields(auto& t) { return std::tie(t.microseconds, t.choice); }
};

/// Microseconds for one call of `run`, on the device's clock. `gpu` is null for the CPU.
double time_once(const Gpu* gpu, Stream stream, const std::function<void()>& run);

/// Microseconds for one call of `run`: the best of a few trials, inside a CUDA graph if it can be
/// captured. `gpu` is null for the CPU.
double measure(const Gpu* gpu, Stream stream, bool capturable, const std::function<void()>& run);

class Tuner {
 public:
  Tuner(Device device, Target target, const Store& store);

  /// From now on it runs nothing: a tactic whose time is not stored counts as slow.
  void use_only_stored_timings() { may_run_ = false; }

  /// Times the only tactic of `step`, and each candidate of its callback, on made-up data at these
  /// symbol values. With `only_to_choose`, a tactic that has no candidates is not run.
  Timing time(Step step, const DefinitionPointer& definition,
              const std::vector<StoredImage>& images, const Bindings& typical, bool only_to_choose);

 private:
  std::string key_of(Step step, const Definition& definition, const Bindings& typical) const;
  Timing time_candidates(Step step, std::vector<std::string> candidates, Bindings bindings);
  std::vector<void*> place(Step& step, const Bindings& bindings, std::vector<Buffer>& owners);
  void* noise(DType dtype, std::int64_t bytes);

  Device device_;
  Target target_;
  const Store& store_;
  bool may_run_ = true;
  Code code_;
  Handle stream_;
  Buffer faults_;
  std::map<DType, Buffer> noise_;
  std::map<std::string, Timing> known_;
};

}  // namespace opweld

// The few executions that all the callers of `Engine::run` share.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "device/gpu.hpp"
#include "opweld/engine.hpp"

namespace opweld {

/// How many runs at once keep a device busy. More would only take memory, and each other's time.
int concurrent_runs(Device device);

/// An execution, and on a GPU a stream that no other one waits for.
struct StreamedExecution {
  explicit StreamedExecution(const Engine& engine);

  Handle stream;
  Execution execution;
};

class ExecutionPool {
 public:
  /// Waits while all of them are in use. `engine` is always the same.
  Tensors run(const Engine& engine, const Tensors& inputs, const RunOptions& options);

 private:
  /// Null until its first run.
  using Place = std::unique_ptr<StreamedExecution>;

  struct Waiter {
    std::chrono::steady_clock::time_point since;
    std::condition_variable woken;
    std::optional<Place> handed;
  };

  Place take(const Engine& engine);
  void wait(Waiter& waiter, std::unique_lock<std::mutex>& lock);
  void give_back(Place place);

  std::mutex mutex_;
  bool is_filled_ = false;
  std::vector<Place> idle_;  ///< The last is taken first, since it has the most recorded graphs.
  std::deque<Waiter*> waiters_;
};

}  // namespace opweld

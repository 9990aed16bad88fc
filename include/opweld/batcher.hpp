// Serving many small requests, by running those that wait as one batch.
#pragma once

#include <chrono>

#include "opweld/engine.hpp"
#include "opweld/error.hpp"

namespace opweld {

/// What `Batcher::submit` throws when the queue has no room. The request may be tried again.
class QueueFull : public Error {
 public:
  using Error::Error;
};

/// What `Future::get` throws for a request that was cancelled.
class Cancelled : public Error {
 public:
  using Error::Error;
};

struct BatcherOptions {
  /// The outputs that callers get; if empty, all. The others are never copied from the device.
  std::vector<std::string> outputs;
  /// Inputs whose later axes may be lengthened with this value, on the caller's word that it
  /// changes no result. A text model with a mask needs none.
  std::map<std::string, double, std::less<>> pad;
  /// The most rows in a batch. If not given, the engine's most, or 64 if it has no bound.
  std::optional<std::int64_t> max_rows;
  /// The queue is full at this many waiting requests, or at this many bytes of their inputs.
  std::int64_t max_waiting = 16384;
  std::int64_t max_waiting_bytes = std::int64_t{1} << 30;
};

/// In microseconds. The percentiles are at most 3% too high.
struct Latencies {
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

/// Since the batcher was made. Each submitted request ends as completed, failed or cancelled.
struct BatcherStats {
  std::int64_t submitted = 0;
  std::int64_t completed = 0;
  std::int64_t failed = 0;
  std::int64_t cancelled = 0;
  std::int64_t refused = 0;  ///< For a full queue. They do not count as submitted.
  std::int64_t waiting = 0;  ///< In the queue now.
  std::int64_t batches = 0;
  Latencies latency;  ///< Of the completed requests, from `submit` to the result.
};

/// The outputs of one request, on the host. Copies share them, and threads may too.
class Future {
 public:
  /// Waits, and throws the request's error if it has one.
  Tensors get() const;
  /// Whether the request has ended within that time.
  bool wait_for(std::chrono::nanoseconds time) const;
  /// Takes the request out of the queue, unless it has begun to run. Returns whether it is
  /// cancelled.
  bool cancel() const;

  /// For opweld's own use.
  struct State;
  explicit Future(std::shared_ptr<State> state) : state_(std::move(state)) {}
  /// Runs the request on this thread if no other waits and a device has room, which saves waking
  /// two threads.
  void run_if_alone() const;

 private:
  std::shared_ptr<State> state_;
};

/// Joins requests along their first axis. Each gets what `Engine::run` would give it, up to
/// rounding.
class Batcher {
 public:
  /// Called once, when the request has ended, on whichever thread ended it. It should be quick.
  using Callback = std::function<void(const Future&)>;

  /// It runs the engine a few times on made-up inputs, to find out which requests it may join.
  explicit Batcher(const Engine& engine, const BatcherOptions& options = {});
  /// Spreads batches over engines of one model, as one for each GPU.
  explicit Batcher(const std::vector<Engine>& engines, const BatcherOptions& options = {});
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  /// Copies the inputs, from any thread. It throws only if the queue is full or the batcher is
  /// closed; what is wrong with a request is its future's error.
  Future submit(const Tensors& inputs, Callback on_end = {}) const;

  /// Takes no more requests, and waits until every one has ended. The destructor does this too.
  void close() const;
  /// Cancels every request that has not begun to run.
  void cancel_waiting() const;

  BatcherStats stats() const;
  /// The names of the outputs that callers get, in the engine's order.
  std::vector<std::string> outputs() const;
  /// Why it runs requests one at a time; empty if it joins them.
  const std::string& batching_obstacle() const;
  /// Why it joins only requests of one shape; empty if it pads them, or there is only one shape.
  const std::string& padding_obstacle() const;

  /// For opweld's own use.
  class State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace opweld

// Serving many small requests, by running those that wait as one batch.
#pragma once

#include <chrono>

#include "opweld/engine.hpp"
#include "opweld/error.hpp"

namespace opweld {

class BatcherState;
struct FutureState;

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

/// The settings of a Batcher.
struct BatcherOptions {
  /// The outputs that callers get; if empty, all. The others are never copied from the device.
  std::vector<std::string> outputs;
  /// The value to pad an input with, so that requests of different lengths can be joined. The
  /// caller promises that this padding changes no result. A text model with a mask needs no entry.
  std::map<std::string, double, std::less<>> pad;
  /// The most rows in a batch. The default is the engine's largest, or 64 if that is unbounded.
  std::optional<std::int64_t> max_rows;
  /// The queue is full at this many waiting requests, or at this many bytes of their inputs.
  std::int64_t max_waiting = 16384;
  std::int64_t max_waiting_bytes = std::int64_t{1} << 30;
};

/// Latencies in microseconds. The percentiles are at most 3% too high.
struct Latencies {
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

/// Counts of requests since the batcher was made. Each submitted request ends as completed, failed
/// or cancelled.
struct BatcherStats {
  std::int64_t submitted = 0;
  std::int64_t completed = 0;
  std::int64_t failed = 0;
  std::int64_t cancelled = 0;
  std::int64_t refused = 0;  ///< Found the queue full. Not in `submitted`.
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

 private:
  friend struct Internals;
  explicit Future(std::shared_ptr<FutureState> state) : state_(std::move(state)) {}

  std::shared_ptr<FutureState> state_;
};

/// Joins requests along their first axis, and runs them as batches. Each request gets what
/// `Engine::run` would give it, up to rounding.
class Batcher {
 public:
  /// Called once, when the request has ended, on whichever thread ended it. It should be quick.
  using Callback = std::function<void(const Future&)>;

  /// Runs the engine a few times on made-up inputs, to find out which requests it may join.
  explicit Batcher(const Engine& engine, const BatcherOptions& options = {});
  /// Spreads batches over engines of one model, such as one for each GPU.
  explicit Batcher(const std::vector<Engine>& engines, const BatcherOptions& options = {});
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  /// Queues a request with a copy of the inputs. Any thread may call it. It throws only if the
  /// queue is full or the batcher is closed; the error of a bad request goes to its future.
  Future submit(const Tensors& inputs, Callback on_end = {}) const;

  /// Takes no more requests, and waits until every one has ended. The destructor does this too.
  void close() const;
  /// Cancels every request that has not begun to run.
  void cancel_waiting() const;

  /// The counts and latencies so far.
  BatcherStats stats() const;
  /// The names of the outputs that callers get, in the engine's order.
  std::vector<std::string> outputs() const;
  /// Why it runs requests one at a time; empty if it joins them.
  const std::string& batching_obstacle() const;
  /// Why it joins only requests of one shape; empty if it pads them, or there is only one shape.
  const std::string& padding_obstacle() const;

 private:
  std::shared_ptr<BatcherState> state_;
};

}  // namespace opweld

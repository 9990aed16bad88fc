// Callers append to a queue. Whichever thread finds a free lane takes a batch from it, runs that
// with no lock held, frees the lane, and only then hands out the results.
#include "opweld/batcher.hpp"

#include <thread>

#include "core/interruption.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "serving/future.hpp"
#include "serving/histogram.hpp"
#include "serving/probe.hpp"
#include "serving/queue.hpp"

namespace opweld {

using serving::Clock;
using serving::Part;
using serving::Queue;
using serving::Queued;

struct FutureState {
  enum class Stage { waiting, begun, cancelled };

  std::weak_ptr<BatcherState> batcher;
  Clock::time_point submitted = Clock::now();
  std::int64_t bytes = 0;
  Batcher::Callback on_end;

  // Under the batcher's lock, until the last part has run.
  Stage stage = Stage::waiting;
  Queue::iterator first;  ///< The others follow it, while it waits.
  std::size_t unfinished = 0;
  std::vector<Tensors> results;
  std::exception_ptr error;

  std::mutex mutex;
  std::condition_variable ended;
  bool has_ended = false;  ///< From then on, nothing changes.
  Tensors outputs;
};

namespace {

using Requests = std::vector<std::shared_ptr<FutureState>>;
using Stage = FutureState::Stage;

constexpr std::chrono::milliseconds poll_period(100);

// A callback cannot wait for the thread that it runs on.
thread_local int callbacks_running = 0;

void end_request(const std::shared_ptr<FutureState>& request) {
  try {
    if (!request->error) request->outputs = serving::concatenated(std::move(request->results));
  } catch (const std::exception&) {
    request->error = std::current_exception();
  }
  const Batcher::Callback on_end = std::exchange(request->on_end, nullptr);
  {
    const std::lock_guard lock(request->mutex);
    request->has_ended = true;
  }
  request->ended.notify_all();
  if (!on_end) return;
  ++callbacks_running;
  try {
    on_end(from_state<Future>(request));
  } catch (const std::exception& error) {
    warn(formatted("the callback of a request threw: {}", error.what()));
  }
  --callbacks_running;
}

void check_batcher(const std::vector<Engine>& engines, const BatcherOptions& options) {
  if (engines.empty()) fail("a batcher needs an engine");
  for (const auto& [name, value] :
       {std::pair("BatcherOptions::max_rows", options.max_rows.value_or(1)),
        std::pair("BatcherOptions::max_waiting", options.max_waiting),
        std::pair("BatcherOptions::max_waiting_bytes", options.max_waiting_bytes)}) {
    if (value < 1) fail("{} must be 1 or more, but is {}", name, value);
  }
  const auto model = [](const Engine& engine) {
    Properties properties = model_of(state_of(engine).file.recipe);
    const auto range = [](const TensorSpec& spec) {
      return formatted("{} from {} to {}", spec.name, spec.range.min, spec.range.max);
    };
    properties.push_back({"list of inputs", join(engine.inputs(), " and ", range)});
    return properties;
  };
  for (const Engine& engine : engines) {
    const std::vector<std::string> found = differences(model(engine), model(engines[0]));
    if (!found.empty())
      fail("the engines of a batcher must be of one model, but in one the {}", join(found, "; "));
  }
}

}  // namespace

class BatcherState : public std::enable_shared_from_this<BatcherState> {
 public:
  BatcherState(const std::vector<Engine>& engines, const BatcherOptions& options)
      : options_(options),
        lanes_(lanes_for(engines)),
        batching_(serving::probe(engines[0], options, lanes_[0].lane)) {}

  // The last owner is a worker, if a callback dropped the batcher.
  ~BatcherState() {
    for (std::thread& worker : workers_) worker.detach();
  }

  // There is one more worker than lanes. The spare worker takes over a lane while the last batch's
  // results are handed out.
  void start() {
    for (std::size_t i = 0; i <= lanes_.size(); ++i)
      workers_.emplace_back(&BatcherState::work, shared_from_this());
  }

  const serving::Batching& batching() const { return batching_; }

  Future submit(const Tensors& inputs, Batcher::Callback on_end) {
    const auto request = std::make_shared<FutureState>();
    request->batcher = weak_from_this();
    request->on_end = std::move(on_end);
    Queue parts;
    try {
      for (Part& part : batching_.parts_of(inputs))
        parts.push_back({std::move(part), request, parts.size()});
      for (const auto& [name, tensor] : inputs)
        request->bytes += dense_bytes(tensor.dtype(), tensor.shape());
    } catch (const Error&) {
      request->error = std::current_exception();
    }
    request->first = parts.begin();
    request->unfinished = parts.size();
    request->results.resize(parts.size());

    std::unique_lock lock(mutex_);
    if (is_closed_) fail("the batcher is closed");
    if (request->error) {
      request->stage = Stage::begun;
      ++stats_.submitted;
      ++stats_.failed;
      end_all({request}, lock);
      return from_state<Future>(request);
    }
    check_room(request->bytes);
    ++stats_.submitted;
    ++stats_.waiting;
    waiting_bytes_ += request->bytes;
    queue_.splice(queue_.end(), parts);
    wake_worker(lock);
    return from_state<Future>(request);
  }

  void run_if_alone(const FutureState& request) {
    std::unique_lock lock(mutex_);
    if (queue_.size() != 1 || queue_.front().request.get() != &request || free_lane() == nullptr)
      return;
    // Ctrl-C on this thread must not become the request's error.
    const Interruption uninterrupted(nullptr);
    run_batch(lock);
  }

  bool cancel(const std::shared_ptr<FutureState>& request) {
    std::unique_lock lock(mutex_);
    if (request->stage != Stage::waiting) return request->stage == Stage::cancelled;
    withdraw(*request);
    end_all({request}, lock);
    return true;
  }

  void cancel_waiting() {
    std::unique_lock lock(mutex_);
    Requests requests;
    for (const Queued& each : queue_) {
      if (each.index == 0 && each.request->stage == Stage::waiting)
        requests.push_back(each.request);
    }
    for (const auto& request : requests) withdraw(*request);
    end_all(requests, lock);
  }

  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    has_work_.notify_all();
    if (callbacks_running > 0) return;
    while (!is_idle_.wait_for(lock, poll_period,
                              [&] { return queue_.empty() && busy_threads_ == 0; })) {
      // The lock is released first, because polling for Ctrl-C may wait for Python's GIL.
      lock.unlock();
      check_interruption();
      lock.lock();
    }
    std::vector<std::thread> workers = std::exchange(workers_, {});
    const std::deque<OwnedLane> lanes = std::exchange(lanes_, {});
    has_work_.notify_all();
    lock.unlock();
    for (std::thread& worker : workers) worker.join();
  }

  BatcherStats stats() {
    const std::lock_guard lock(mutex_);
    BatcherStats stats = stats_;
    stats.latency = histogram_.latencies();
    return stats;
  }

 private:
  struct OwnedLane {
    explicit OwnedLane(const Engine& engine) : lane(engine), device(engine.device()) {}

    serving::Lane lane;
    Device device;
    bool is_busy = false;
  };

  // The first free one is taken, so every engine gets a batch before any gets a second.
  static std::deque<OwnedLane> lanes_for(const std::vector<Engine>& engines) {
    std::deque<OwnedLane> lanes;
    for (int round = 0, added = 1; added > 0; ++round) {
      added = 0;
      for (const Engine& engine : engines) {
        if (round >= concurrent_runs(engine.device())) continue;
        lanes.emplace_back(engine);
        ++added;
      }
    }
    return lanes;
  }

  OwnedLane* free_lane() {
    const auto found = std::ranges::find(lanes_, false, &OwnedLane::is_busy);
    return found == lanes_.end() ? nullptr : &*found;
  }

  // A request of any size fits an empty queue.
  void check_room(std::int64_t bytes) {
    const bool has_room = stats_.waiting < options_.max_waiting &&
                          waiting_bytes_ + bytes <= options_.max_waiting_bytes;
    if (has_room || stats_.waiting == 0) return;
    ++stats_.refused;
    throw QueueFull(formatted(
        "the batcher's queue is full, with {} requests of {} bytes; BatcherOptions::max_waiting "
        "allows {}, and BatcherOptions::max_waiting_bytes allows {}",
        stats_.waiting, waiting_bytes_, options_.max_waiting, options_.max_waiting_bytes));
  }

  void stop_waiting(FutureState& request, Stage next) {
    request.stage = next;
    --stats_.waiting;
    waiting_bytes_ -= request.bytes;
  }

  void withdraw(FutureState& request) {
    stop_waiting(request, Stage::cancelled);
    ++stats_.cancelled;
    request.error = std::make_exception_ptr(Cancelled("the request was cancelled"));
    queue_.erase(request.first, std::next(request.first, request.unfinished));
  }

  // Releases the lock, and wakes a worker if one is needed.
  void wake_worker(std::unique_lock<std::mutex>& lock) {
    const bool can_run = !queue_.empty() && free_lane() != nullptr;
    lock.unlock();
    if (can_run) has_work_.notify_one();
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [&] { return queue_.empty() ? is_closed_ : free_lane() != nullptr; });
      if (queue_.empty()) return;
      run_batch(lock);
    }
  }

  void run_batch(std::unique_lock<std::mutex>& lock) {
    OwnedLane& owned = *free_lane();
    Queue batch = serving::take_batch(queue_, batching_, owned.device);
    owned.is_busy = true;
    ++busy_threads_;
    std::vector<const Part*> parts;
    for (const Queued& each : batch) {
      parts.push_back(&each.part);
      if (each.request->stage == Stage::waiting) stop_waiting(*each.request, Stage::begun);
    }
    wake_worker(lock);

    std::vector<serving::Outcome> outcomes(parts.size());
    owned.lane.run_isolating_errors(batching_, parts, outcomes);
    for (Queued& each : batch) each.part = {};

    lock.lock();
    owned.is_busy = false;
    --busy_threads_;
    end_all(record(std::move(batch), std::move(outcomes)), lock);
  }

  // Returns the requests that have no part left.
  Requests record(Queue batch, std::vector<serving::Outcome> outcomes) {
    ++stats_.batches;
    const Clock::time_point now = Clock::now();
    Requests finished;
    auto outcome = outcomes.begin();
    for (Queued& each : batch) {
      FutureState& request = *each.request;
      request.results[each.index] = std::move(outcome->outputs);
      if (!request.error) request.error = std::move(outcome->error);
      ++outcome;
      if (--request.unfinished > 0) continue;
      ++(request.error ? stats_.failed : stats_.completed);
      if (!request.error) histogram_.add(now - request.submitted);
      finished.push_back(std::move(each.request));
    }
    return finished;
  }

  // Their callbacks run with no lock held.
  void end_all(Requests requests, std::unique_lock<std::mutex>& lock) {
    ++busy_threads_;
    wake_worker(lock);
    for (auto& request : requests) end_request(std::exchange(request, nullptr));
    lock.lock();
    --busy_threads_;
    if (!is_closed_) return;
    is_idle_.notify_all();
    has_work_.notify_all();
  }

  const BatcherOptions options_;
  std::deque<OwnedLane> lanes_;
  const serving::Batching batching_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_idle_;
  std::vector<std::thread> workers_;
  Queue queue_;
  std::int64_t waiting_bytes_ = 0;
  int busy_threads_ = 0;  ///< Those that run a batch, or end requests.
  bool is_closed_ = false;
  BatcherStats stats_;
  serving::Histogram histogram_;
};

Tensors Future::get() const {
  run_if_alone(*this);
  while (!wait_for(poll_period)) check_interruption();
  if (state_->error) std::rethrow_exception(state_->error);
  return state_->outputs;
}

bool Future::wait_for(std::chrono::nanoseconds time) const {
  // A longer time would overflow the clock.
  constexpr std::chrono::nanoseconds longest = std::chrono::years(100);
  std::unique_lock lock(state_->mutex);
  if (state_->has_ended || time <= std::chrono::nanoseconds::zero()) return state_->has_ended;
  return state_->ended.wait_for(lock, std::min(time, longest), [&] { return state_->has_ended; });
}

bool Future::cancel() const {
  const auto batcher = state_->batcher.lock();
  return batcher ? batcher->cancel(state_) : wait_for({}) && state_->stage == Stage::cancelled;
}

void run_if_alone(const Future& future) {
  if (future.wait_for({})) return;
  const FutureState& request = state_of(future);
  if (const auto batcher = request.batcher.lock()) batcher->run_if_alone(request);
}

Batcher::Batcher(const Engine& engine, const BatcherOptions& options)
    : Batcher(std::vector{engine}, options) {}

Batcher::Batcher(const std::vector<Engine>& engines, const BatcherOptions& options) {
  check_batcher(engines, options);
  state_ = std::make_shared<BatcherState>(engines, options);
  try {
    state_->start();
  } catch (const std::system_error& error) {
    state_->close();
    fail("the batcher could not start its threads: {}", error.what());
  }
}

Batcher::~Batcher() {
  const Interruption uninterrupted(nullptr);
  state_->close();
}

Future Batcher::submit(const Tensors& inputs, Callback on_end) const {
  return state_->submit(inputs, std::move(on_end));
}

void Batcher::close() const { state_->close(); }
void Batcher::cancel_waiting() const { state_->cancel_waiting(); }
BatcherStats Batcher::stats() const { return state_->stats(); }
const std::string& Batcher::batching_obstacle() const {
  return state_->batching().batching_obstacle;
}
const std::string& Batcher::padding_obstacle() const { return state_->batching().padding_obstacle; }

std::vector<std::string> Batcher::outputs() const {
  const serving::Batching& batching = state_->batching();
  std::vector<std::string> names;
  for (const std::size_t i : batching.outputs) names.push_back(batching.engine.outputs()[i].name);
  return names;
}

}  // namespace opweld

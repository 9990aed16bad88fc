#include "engine/execution_pool.hpp"

#include "core/interruption.hpp"
#include "device/cpu.hpp"
#include "device/processors.hpp"
#include "engine/execution.hpp"
#include "engine/loaded_engine.hpp"

namespace opweld {
namespace {

int pool_size(const Engine& engine) {
  // Such an engine's steps are too short to share between processors, and its arenas cost little.
  constexpr std::int64_t small_bytes = 4 << 20;
  const Plan& plan = state_of(engine).plan();
  const bool is_small = plan.arena_bytes + plan.constant_bytes <= small_bytes;
  return is_small && !engine.device().is_cuda() ? available_processors()
                                                : concurrent_runs(engine.device());
}

}  // namespace

int concurrent_runs(Device device) {
  // With two executions, one can compute while the other's tensors are copied.
  if (device.is_cuda()) return 2;
  // Runs that each have one processor never wait for one another, unlike the threads of a single
  // run. On a larger machine, such runs would take too long and need too many arenas.
  const int processors = available_processors();
  return processors <= 4 ? processors : std::max(processors / thread_count(), 1);
}

StreamedExecution::StreamedExecution(const Engine& engine)
    : stream(engine.device().is_cuda() ? state_of(engine).code.gpu->new_stream() : nullptr),
      execution(engine.execution()) {}

Tensors ExecutionPool::run(const Engine& engine, const Tensors& inputs, const RunOptions& options) {
  struct Loan {
    ExecutionPool& pool;
    Place place;
    ~Loan() { pool.give_back(std::move(place)); }
  } loan{*this, take(engine)};
  if (!loan.place) loan.place = std::make_unique<StreamedExecution>(engine);
  Execution& execution = loan.place->execution;
  // Host tensors depend on no work on the default stream. So such runs use their own streams,
  // rather than queue on the default one.
  if (options.stream == nullptr && are_on_host(inputs))
    return execution.run(inputs, {loan.place->stream.get(), options.allocate});
  return execution.run(inputs, options);
}

ExecutionPool::Place ExecutionPool::take(const Engine& engine) {
  std::unique_lock lock(mutex_);
  if (!is_filled_) idle_.resize(pool_size(engine));
  is_filled_ = true;
  if (idle_.empty()) {
    Waiter waiter{std::chrono::steady_clock::now()};
    wait(waiter, lock);
    if (waiter.handed) return std::move(*waiter.handed);
  }
  Place place = std::move(idle_.back());
  idle_.pop_back();
  return place;
}

// Until the waiter is handed a place, or one is idle.
void ExecutionPool::wait(Waiter& waiter, std::unique_lock<std::mutex>& lock) {
  using namespace std::chrono_literals;
  waiters_.push_back(&waiter);
  bool is_interrupted = false;
  while (!is_interrupted &&
         !waiter.woken.wait_for(lock, 100ms, [&] { return waiter.handed || !idle_.empty(); })) {
    // The lock is released first, because polling for Ctrl-C may wait for Python's GIL.
    lock.unlock();
    is_interrupted = poll_interruption();
    lock.lock();
  }
  std::erase(waiters_, &waiter);
  if (is_interrupted && waiter.handed) idle_.push_back(std::move(*waiter.handed));
  const std::size_t taken = is_interrupted || waiter.handed ? 0 : 1;
  if (idle_.size() > taken && !waiters_.empty()) waiters_.front()->woken.notify_one();
  if (is_interrupted) check_interruption();
}

void ExecutionPool::give_back(Place place) {
  // A running thread can take a free execution far sooner than a waiting one can wake. So it may
  // jump the queue, until a waiter has waited this long.
  constexpr std::chrono::milliseconds patience(2);
  const std::lock_guard lock(mutex_);
  if (waiters_.empty()) return idle_.push_back(std::move(place));
  Waiter& first = *waiters_.front();
  if (std::chrono::steady_clock::now() - first.since > patience) {
    first.handed = std::move(place);
    waiters_.pop_front();
  } else {
    idle_.push_back(std::move(place));
  }
  first.woken.notify_one();
}

}  // namespace opweld

#include "cli/load.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <random>

#include "core/text.hpp"
#include "serving/histogram.hpp"

namespace opweld::cli {
namespace {

using serving::Clock;

Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, 1e9)));
}

// With an index outside any table, which only the run finds; or else with an unknown input.
Tensors spoiled(Tensors request) {
  for (auto& [name, tensor] : request) {
    if ((tensor.dtype() != i32 && tensor.dtype() != i64) || tensor.view().size() == 0) continue;
    tensor = tensor.converted(tensor.dtype());
    tensor.view().set(0, 1 << 30);
    return request;
  }
  request["no such input"] = Tensor();
  return request;
}

// Draws the requests for any number of threads, and counts their ends.
class Traffic {
 public:
  struct Drawn {
    const Tensors* inputs;
    bool is_bad;
    bool is_cancelled;
    Clock::time_point start;
  };

  explicit Traffic(const Load& load) : load_(load), bad_request_(spoiled(load.requests.at(0))) {}

  /// Nothing once the load is over.
  std::optional<Drawn> draw(Clock::time_point start = Clock::now()) {
    const std::lock_guard lock(mutex_);
    if (result_.offered == load_.most_requests || start - began_ > duration_of(load_.seconds) ||
        error_)
      return std::nullopt;
    ++result_.offered;
    const bool is_bad = std::bernoulli_distribution(load_.bad_share)(random_);
    return Drawn{is_bad ? &bad_request_ : &load_.requests[random_() % load_.requests.size()],
                 is_bad, std::bernoulli_distribution(load_.cancelled_share)(random_), start};
  }

  /// Counts how `answer` ends.
  void count(const Drawn& drawn, const std::function<void()>& answer) {
    std::int64_t LoadResult::*counter = &LoadResult::completed;
    std::exception_ptr error;
    try {
      answer();
    } catch (const QueueFull&) {
      counter = &LoadResult::refused;
    } catch (const Cancelled&) {
      counter = &LoadResult::cancelled;
    } catch (const std::exception&) {
      counter = &LoadResult::failed;
      if (!drawn.is_bad) error = std::current_exception();
    }
    const Clock::duration latency = Clock::now() - drawn.start;
    const std::lock_guard lock(mutex_);
    if (counter == &LoadResult::completed) histogram_.add(latency);
    if (error) error_ = error;
    ++(result_.*counter);
    if (++ended_ == result_.offered) all_ended_.notify_one();
  }

  /// Nothing if the queue is full.
  std::optional<Future> submit(const Batcher& batcher, const Drawn& drawn,
                               Batcher::Callback on_end = {}) try {
    Future future = batcher.submit(*drawn.inputs, std::move(on_end));
    if (drawn.is_cancelled) future.cancel();
    return future;
  } catch (const QueueFull&) {
    count(drawn, [] { throw; });
    return std::nullopt;
  }

  LoadResult finish() {
    std::unique_lock lock(mutex_);
    all_ended_.wait(lock, [&] { return ended_ == result_.offered; });
    if (error_) std::rethrow_exception(error_);
    result_.seconds = std::chrono::duration<double>(Clock::now() - began_).count();
    result_.latency = histogram_.latencies();
    return result_;
  }

 private:
  const Load& load_;
  Tensors bad_request_;
  Clock::time_point began_ = Clock::now();
  std::mutex mutex_;
  std::condition_variable all_ended_;
  std::mt19937 random_;
  LoadResult result_;
  std::int64_t ended_ = 0;
  serving::Histogram histogram_;
  std::exception_ptr error_;
};

void on_threads(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  std::vector<std::future<void>> threads;
  for (std::int64_t i = 0; i < count; ++i)
    threads.push_back(std::async(std::launch::async, body, i));
  for (std::future<void>& thread : threads) thread.get();
}

void offer_at_rate(Traffic& traffic, const Batcher& batcher, double rate) {
  std::mt19937 random;
  Clock::time_point due = Clock::now();
  while (const std::optional<Traffic::Drawn> drawn = traffic.draw(due)) {
    // A sleep ends late, so the last part of the wait is a spin.
    std::this_thread::sleep_until(due - std::chrono::microseconds(200));
    while (Clock::now() < due) std::this_thread::yield();
    traffic.submit(batcher, *drawn, [&traffic, drawn = *drawn](const Future& future) {
      traffic.count(drawn, [&] { future.get(); });
    });
    due += duration_of(std::exponential_distribution(rate)(random));
  }
}

void keep_under_way(Traffic& traffic, const Batcher& batcher, std::int64_t count) {
  std::deque<std::pair<Traffic::Drawn, Future>> under_way;
  const auto await_oldest = [&] {
    traffic.count(under_way.front().first, [&] { under_way.front().second.get(); });
    under_way.pop_front();
  };
  while (const std::optional<Traffic::Drawn> drawn = traffic.draw()) {
    if (const std::optional<Future> future = traffic.submit(batcher, *drawn))
      under_way.emplace_back(*drawn, *future);
    if (std::ssize(under_way) == count) await_oldest();
  }
  while (!under_way.empty()) await_oldest();
}

}  // namespace

LoadResult offer(const Load& load, const Batcher& batcher) {
  Traffic traffic(load);
  if (load.rate > 0) offer_at_rate(traffic, batcher, load.rate);
  const std::int64_t threads = std::min<std::int64_t>(load.concurrency, 8);
  on_threads(threads, [&](std::int64_t thread) {
    keep_under_way(traffic, batcher, (load.concurrency + thread) / threads);
  });
  return traffic.finish();
}

LoadResult offer(const Load& load, const Engine& engine) {
  Traffic traffic(load);
  on_threads(load.concurrency, [&](std::int64_t) {
    while (const std::optional<Traffic::Drawn> drawn = traffic.draw())
      traffic.count(*drawn, [&] { engine.run(*drawn->inputs); });
  });
  return traffic.finish();
}

}  // namespace opweld::cli

// The batcher's threads never take the GIL. They leave the requests that have ended in a list,
// which Python empties many at a time.
#include <condition_variable>
#include <mutex>

#include "bindings.hpp"
#include "engine/execution.hpp"
#include "opweld/batcher.hpp"
#include "serving/future.hpp"

namespace opweld::python {
namespace {

// True while a caller runs its own request. That caller collects the result, so the thread that
// delivers results need not be woken.
thread_local bool collects_itself = false;

class PythonBatcher {
 public:
  PythonBatcher(const std::vector<Engine>& engines, const BatcherOptions& options)
      : batcher_(engines, options), outputs_(batcher_.outputs()) {}

  const Batcher& batcher() const { return batcher_; }

  Future submit(std::uintptr_t ticket, const Tensors& inputs) {
    // A small input is copied with the GIL held: getting it back from another thread would take far
    // longer than the copy.
    const auto is_large = [](const auto& input) { return input.second.view().size() > 1 << 16; };
    std::optional<nb::gil_scoped_release> release;
    if (!are_on_host(inputs) || std::ranges::any_of(inputs, is_large)) release.emplace();
    return batcher_.submit(inputs, [this, ticket](const Future& future) { post(ticket, future); });
  }

  // Waits until a request has ended, and returns false if none ever will.
  bool wait_for_ended() {
    std::unique_lock lock(mutex_);
    has_ended_.wait(lock, [&] { return !ended_.empty() || is_closed_; });
    return !ended_.empty();
  }

  // Pairs of a ticket and its outcome.
  nb::list take_ended() {
    std::unique_lock lock(mutex_);
    const std::vector<Ended> ended = std::exchange(ended_, {});
    lock.unlock();
    return with_outcomes(ended);
  }

  // The same for one ticket, if its request has ended and is still in the list.
  nb::list take_own(std::uintptr_t ticket) {
    std::vector<Ended> own;
    std::unique_lock lock(mutex_);
    if (const auto found = std::ranges::find(ended_, ticket, &Ended::first);
        found != ended_.end()) {
      own.push_back(*found);
      ended_.erase(found);
    }
    lock.unlock();
    return with_outcomes(own);
  }

  void close() {
    batcher_.close();
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    has_ended_.notify_all();
  }

 private:
  using Ended = std::pair<std::uintptr_t, Future>;

  void post(std::uintptr_t ticket, const Future& future) {
    std::unique_lock lock(mutex_);
    ended_.emplace_back(ticket, future);
    lock.unlock();
    if (!collects_itself) has_ended_.notify_one();
  }

  // A list of the outputs, an exception, or None if it was cancelled.
  nb::object outcome_of(const Future& future) const try {
    const Tensors outputs = future.get();
    nb::list listed;
    for (const std::string& name : outputs_)
      listed.append(nb::cast(outputs.at(name), nb::rv_policy::copy));
    return listed;
  } catch (const Cancelled&) {
    return nb::none();
  } catch (const std::exception& error) {
    raise_in_python(error);
    return nb::borrow(nb::python_error().value());
  }

  nb::list with_outcomes(const std::vector<Ended>& ended) const {
    nb::list listed;
    for (const auto& [ticket, future] : ended)
      listed.append(nb::make_tuple(ticket, outcome_of(future)));
    return listed;
  }

  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::vector<Ended> ended_;
  bool is_closed_ = false;
  Batcher batcher_;
  std::vector<std::string> outputs_;
};

// The caller must then call `take_own`.
void run_and_collect_if_alone(const Future& future) {
  collects_itself = true;
  run_if_alone(future);
  collects_itself = false;
}

void bind_batcher_stats(nb::module_& module) {
  using Stats = const BatcherStats&;
  nb::class_<BatcherStats>(module, "BatcherStats",
                           "A batcher's counts and latencies since it was made.")
      .def_ro("submitted", &BatcherStats::submitted,
              "Requests that were accepted. Each ends as completed, failed or cancelled.")
      .def_ro("completed", &BatcherStats::completed)
      .def_ro("failed", &BatcherStats::failed)
      .def_ro("cancelled", &BatcherStats::cancelled)
      .def_ro("refused", &BatcherStats::refused,
              "Requests that found the queue full. They do not count as submitted.")
      .def_ro("waiting", &BatcherStats::waiting, "Requests in the queue now.")
      .def_ro("batches", &BatcherStats::batches, "Batches that have run.")
      .def_prop_ro(
          "p50_us", [](Stats self) { return self.latency.p50; },
          "Latency of completed requests in microseconds, from `submit` to the result. Percentiles "
          "are at most 3% too high.")
      .def_prop_ro("p90_us", [](Stats self) { return self.latency.p90; })
      .def_prop_ro("p99_us", [](Stats self) { return self.latency.p99; })
      .def_prop_ro("max_us", [](Stats self) { return self.latency.max; })
      .def("__repr__", [](Stats self) {
        return formatted(
            "<opweld.BatcherStats: {} completed, {} failed, {} cancelled, {} refused and {} "
            "waiting; "
            "{} batches; p50 {:.0f} us, p99 {:.0f} us>",
            self.completed, self.failed, self.cancelled, self.refused, self.waiting, self.batches,
            self.latency.p50, self.latency.p99);
      });
}

}  // namespace

void bind_batchers(nb::module_& module) {
  const nb::exception<QueueFull> full(module, "QueueFull", module.attr("Error"));
  full.attr("__doc__") =
      "What `Batcher.submit` raises when the queue has no room. The request may be tried again.";
  bind_batcher_stats(module);
  nb::class_<BatcherOptions>(module, "BatcherOptions")
      .def(nb::init<>())
      .def_rw("outputs", &BatcherOptions::outputs)
      .def_rw("pad", &BatcherOptions::pad)
      .def_rw("max_rows", &BatcherOptions::max_rows, nb::for_setter(nb::arg().none()))
      .def_rw("max_waiting", &BatcherOptions::max_waiting)
      .def_rw("max_waiting_bytes", &BatcherOptions::max_waiting_bytes);
  nb::class_<Future>(module, "Submitted")
      .def("cancel", &Future::cancel)
      .def("run_if_alone", run_and_collect_if_alone, ReleasesGil());
  using Self = const PythonBatcher&;
  nb::class_<PythonBatcher>(module, "Batcher")
      .def(nb::init<const std::vector<Engine>&, const BatcherOptions&>(), ReleasesGil())
      .def("submit", &PythonBatcher::submit)
      .def("wait_for_ended", &PythonBatcher::wait_for_ended, ReleasesGil())
      .def("take_ended", &PythonBatcher::take_ended)
      .def("take_own", &PythonBatcher::take_own)
      .def("cancel_waiting", [](Self self) { self.batcher().cancel_waiting(); })
      .def("close", &PythonBatcher::close, ReleasesGil())
      .def("stats", [](Self self) { return self.batcher().stats(); })
      .def_prop_ro("outputs", [](Self self) { return self.batcher().outputs(); })
      .def_prop_ro("batching_obstacle",
                   [](Self self) { return self.batcher().batching_obstacle(); })
      .def_prop_ro("padding_obstacle", [](Self self) { return self.batcher().padding_obstacle(); });
}

}  // namespace opweld::python

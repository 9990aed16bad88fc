#include "engine/plan/compile_ahead.hpp"

#include <malloc.h>

#include "bundle/compile.hpp"
#include "core/interruption.hpp"
#include "device/cpu.hpp"

namespace opweld {

CompileAhead::CompileAhead(const Target& target, const Store& store) {
  thread_ = std::jthread([&, helped = Interruption::current()](const std::stop_token& stop) {
    const Interruption::Helper helper(helped);
    for_each_in_parallel(thread_count(), [&](std::int64_t) {
      while (const ListedKernel* kernel = take(stop)) {
        try {
          compile_cached(store, kernel->source, kernel->entry, target.architecture);
        } catch (...) {
          // The step that needs the kernel will meet the same error.
        }
      }
    });
    // Each thread's heap keeps what the compiler freed, beside all that the engine will load.
    ::malloc_trim(0);
  });
}

void CompileAhead::add(const Launch& launch) {
  const std::lock_guard lock(mutex_);
  const auto [kernel, is_new] = known_.insert({launch.source, launch.entry});
  if (!is_new) return;
  listed_.push_back(&*kernel);
  changed_.notify_one();
}

void CompileAhead::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

const CompileAhead::ListedKernel* CompileAhead::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] { return taken_ < listed_.size() || is_closed_; });
  return taken_ < listed_.size() && !stop.stop_requested() ? listed_[taken_++] : nullptr;
}

}  // namespace opweld

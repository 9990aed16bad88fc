#include "core/interruption.hpp"

#include <ctime>
#include <utility>

namespace opweld {
namespace {

constexpr std::int64_t poll_milliseconds = 100;

// Its address also tells one thread from another.
thread_local Interruption* current_interruption = nullptr;

std::int64_t coarse_milliseconds() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

Interruption::Interruption(void (*poll)())
    : poll_(poll),
      thread_(&current_interruption),
      outer_(std::exchange(current_interruption, poll != nullptr ? this : nullptr)) {}

Interruption::~Interruption() { current_interruption = outer_; }

Interruption* Interruption::current() { return current_interruption; }

Interruption::Helper::Helper(Interruption* helped)
    : outer_(std::exchange(current_interruption, helped)) {}

Interruption::Helper::~Helper() { current_interruption = outer_; }

bool poll_interruption() noexcept {
  Interruption* work = current_interruption;
  if (work == nullptr) return false;
  if (work->is_stopped_) return true;
  if (work->thread_ != &current_interruption) return false;
  const std::int64_t now = coarse_milliseconds();
  if (now < work->due_) return false;
  // Short work is never polled.
  if (std::exchange(work->due_, now + poll_milliseconds) == 0) return false;
  try {
    work->poll_();
  } catch (...) {
    work->reason_ = std::current_exception();
    work->is_stopped_ = true;
  }
  return work->is_stopped_;
}

void check_interruption() {
  if (poll_interruption()) std::rethrow_exception(current_interruption->reason_);
}

}  // namespace opweld

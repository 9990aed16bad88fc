// Stopping long work when the user asks, as with Ctrl-C in Python.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

namespace opweld {

/// While it lives, `check_interruption` on this thread calls `poll` ten times a second. What `poll`
/// throws stops the work, so it must not be an Error: those are caught to try something else.
class Interruption {
 public:
  /// With a null `poll`, the work cannot be stopped.
  explicit Interruption(void (*poll)());
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// The Interruption of this thread's work; null if the work cannot be stopped.
  static Interruption* current();

  /// While it lives, this thread stops when the thread that it helps does.
  class Helper {
   public:
    explicit Helper(Interruption* helped);
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;
    ~Helper();

   private:
    Interruption* outer_;
  };

 private:
  friend bool poll_interruption() noexcept;
  friend void check_interruption();

  void (*poll_)();
  const void* thread_;
  std::int64_t due_ = 0;
  std::exception_ptr reason_;
  std::atomic<bool> is_stopped_ = false;
  Interruption* outer_;
};

/// Polls if that is due, and returns whether the work is to stop. It costs a few nanoseconds.
bool poll_interruption() noexcept;

/// The same, but it throws the reason.
void check_interruption();

}  // namespace opweld

// How much of the machine this process has, and how much its runs take.
#pragma once

namespace opweld {

/// The processors that it may use, within its container's quota.
int available_processors();

/// While it lives, this thread keeps a processor busy with a run. Each such thread after the first
/// sends one of the shared threads to sleep, if they would otherwise compete for processors.
class BusyProcessor {
 public:
  BusyProcessor();
  BusyProcessor(const BusyProcessor&) = delete;
  BusyProcessor& operator=(const BusyProcessor&) = delete;
  ~BusyProcessor();

  /// Waits until no more than `count` are busy, which is at least 1.
  static void wait_for_at_most(int count);
};

}  // namespace opweld

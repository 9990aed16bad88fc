#include "device/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "core/integer.hpp"

namespace opweld {
namespace {

std::atomic<int> busy_processors = 0;

}  // namespace

int available_processors() {
  cpu_set_t allowed;
  std::int64_t count =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  // A container's quota is often far below the number of processors that it can see.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    count = std::min(count, ceil_divide(quota, period));
  }
  return static_cast<int>(count);
}

BusyProcessor::BusyProcessor() { ++busy_processors; }

BusyProcessor::~BusyProcessor() {
  // No thread waits for a lone run.
  if (--busy_processors > 0) busy_processors.notify_all();
}

void BusyProcessor::wait_for_at_most(int count) {
  for (int busy = busy_processors; busy > count; busy = busy_processors) busy_processors.wait(busy);
}

}  // namespace opweld

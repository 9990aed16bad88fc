#include "device/cpu.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "device/processors.hpp"

namespace opweld {
namespace {

// Spinning leaves most of a core to its other thread. After a while, other processes get a turn
// too.
void wait_briefly([[maybe_unused]] int turn) {
#ifdef __x86_64__
  if (turn % 256 != 255) return __builtin_ia32_pause();
#endif
  std::this_thread::yield();
}

// The caller takes pieces too and waits only for pieces that were taken, so a job finishes even
// with no workers, as in a forked child.
class Pool {
 public:
  Pool() {
    const int processors = std::max(available_processors(), thread_count());
    for (int i = 1; i < thread_count(); ++i)
      std::thread(&Pool::serve, this, processors - i).detach();
  }

  struct Job {
    std::int64_t count;
    std::int64_t piece;
    void (*task)(void*, std::int64_t, std::int64_t);
    void* context;
    Interruption* interruption;
  };

  bool try_run(const Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    job_ = job;
    const auto pieces = static_cast<int>(ceil_divide(job.count, job.piece));
    unfinished_ = pieces;
    untaken_ = pieces;
    untaken_.notify_all();
    take_pieces();
    for (int turn = 0; unfinished_ != 0; ++turn) {
      // Only this thread can learn that the others are to stop.
      poll_interruption();
      wait_briefly(turn);
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void take_pieces() {
    for (int left = untaken_; left > 0; left = untaken_) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      const std::int64_t begin = (left - 1) * job_.piece;
      const Interruption::Helper helper(job_.interruption);
      job_.task(job_.context, begin, std::min(begin + job_.piece, job_.count));
      --unfinished_;
    }
  }

  // A worker takes pieces only while no more than `most_runs` runs are under way.
  [[noreturn]] void serve(int most_runs) {
    // An engine's next step comes within microseconds; waking from sleep takes far longer.
    constexpr std::chrono::microseconds patience(300);
    while (true) {
      BusyProcessor::wait_for_at_most(most_runs);
      take_pieces();
      const auto deadline = std::chrono::steady_clock::now() + patience;
      for (int turn = 0; untaken_ == 0 && std::chrono::steady_clock::now() < deadline; ++turn)
        wait_briefly(turn);
      untaken_.wait(0);
    }
  }

  Job job_{};
  std::atomic<bool> busy_ = false;
  std::atomic<int> untaken_ = 0;
  std::atomic<int> unfinished_ = 0;
};

}  // namespace

bool multiplies_bytes() {
#ifdef __x86_64__
  return vector_width() == VectorWidth::avx512 && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

std::string instruction_sets() {
#ifdef __x86_64__
  std::string names = "x86-64";
  if (vector_width() >= VectorWidth::avx2) names += " avx2";
  if (vector_width() >= VectorWidth::avx512) names += " avx512";
  if (multiplies_bytes()) names += " avx512vnni";
  return names;
#else
  return "aarch64";
#endif
}

int thread_count() {
  static const int count = [] {
    const char* text = std::getenv("OPWELD_THREADS");
    if (text == nullptr || *text == '\0') return available_processors();
    const std::int64_t asked = parse_integer(text).value_or(0);
    if (asked < 1 || asked > 1024) fail("OPWELD_THREADS is {}; it must be in 1..1024", text);
    return static_cast<int>(asked);
  }();
  return count;
}

void run_in_parallel(std::int64_t count, std::int64_t grain,
                     void (*task)(void*, std::int64_t, std::int64_t), void* context) {
  if (count <= 0) return;
  // A few pieces for each thread even out threads that start late.
  const std::int64_t piece = std::max(grain, ceil_divide(count, std::int64_t{4} * thread_count()));
  if (piece < count && thread_count() > 1) {
    // Never destroyed: its threads outlive `main`.
    static Pool& pool = *new Pool;
    if (pool.try_run({count, piece, task, context, Interruption::current()})) return;
  }
  task(context, 0, count);
}

}  // namespace opweld

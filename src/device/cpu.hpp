// The processor: its instruction sets and its threads.
#pragma once

#include <cstdint>
#include <string>

#include "core/vector_width.hpp"

namespace opweld {

/// Whether it has AVX-512's sums of products of bytes (VNNI).
bool multiplies_bytes();

/// The extensions that kernels choose by, as text.
std::string instruction_sets();

/// `$OPWELD_THREADS`, else the processors that this process may use.
int thread_count();

/// Calls `task(context, begin, end)` on pieces of `0..count`, none smaller than `grain` but the
/// last, on the shared threads. `task` must not throw. If those threads are busy, the caller does
/// it all.
void run_in_parallel(std::int64_t count, std::int64_t grain,
                     void (*task)(void*, std::int64_t, std::int64_t), void* context);

/// The same for `body(index)`.
template <class Body>
void for_each_in_parallel(std::int64_t count, Body body) {
  const auto task = [](void* each, std::int64_t begin, std::int64_t end) {
    while (begin < end) (*static_cast<Body*>(each))(begin++);
  };
  run_in_parallel(count, 1, task, &body);
}

}  // namespace opweld

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace dalle::data {

/// Calls `work(i)` for each i below `count` on up to `threads` threads, the caller's among them. These are
/// plain threads, because loaders run beside the model and only the main thread may launch Kokkos kernels.
/// When calls throw, the one with the lowest i is rethrown, whatever the timing.
template <class Work>
void parallel_for(std::int64_t count, int threads, const Work& work) {
  std::atomic<std::int64_t> next = 0;
  std::mutex mutex;
  std::exception_ptr error;
  std::int64_t failed_at = count;
  const auto run = [&] {
    for (std::int64_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (i < failed_at) error = std::current_exception();
        failed_at = std::min(failed_at, i);
      }
    }
  };
  {
    std::vector<std::jthread> others;
    try {
      for (int i = 1; i < threads && i < count; ++i) others.emplace_back(run);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start share the work
    }
    run();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace dalle::data

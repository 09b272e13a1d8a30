#include "kernels/host/parallel.hpp"

#include <malloc.h>
#include <omp.h>

#include <Kokkos_Core.hpp>
#include <exception>
#include <latch>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "kernels/host/cores.hpp"
#include "kernels/host/memory.hpp"

namespace dalle::host {
namespace {

using HostSpace = Kokkos::DefaultHostExecutionSpace;

/// For loading, saving and the watchdog.
constexpr int kBackgroundThreads = 4;
constexpr int64_t kAmpleAddressBytes = int64_t{16} << 30;

int started_threads = 1;

/// Kokkos would otherwise ask for OMP_PROC_BIND, which is wrong for ranks that share their cores.
auto quiet_settings(int threads) {
#if KOKKOS_VERSION >= 30700
  return Kokkos::InitializationSettings().set_num_threads(threads).set_disable_warnings(true);
#else
  Kokkos::InitArguments settings;
  settings.num_threads = threads;
  settings.disable_warnings = true;
  return settings;
#endif
}

/// OpenMP ends the process when it cannot start a thread, so plain ones try first.
void try_threads(int threads) {
  limits::kThreads.check("a rank, by OMP_NUM_THREADS,", threads);
  const std::string subject = "threads = " + std::to_string(threads) + " does not fit: ";
  if (const int64_t most = room_for_threads(); threads > most)
    throw InputError(subject + "ulimit -v or -d leaves room for the stacks of " + std::to_string(most));

  std::latch tried(1);
  std::vector<std::jthread> started;

  std::string failure;
  try {
    while (std::ssize(started) < threads - 1 + kBackgroundThreads)
      started.emplace_back([&] { tried.wait(); });
  } catch (const std::exception& error) {
    failure = error.what();
  }
  tried.count_down();
  if (failure.empty()) return;
  throw InputError(subject + "the system starts only " + std::to_string(started.size()) + " more (" +
                   failure + "), and " + std::to_string(kBackgroundThreads) +
                   " work in the background; see ulimit -u");
}

}  // namespace

void start_threads(int threads, int sharing_ranks) {
  static std::once_flag once;
  std::call_once(once, [&] {
    // Each of malloc's arenas takes 64 MiB of address space, and a thread gets one of its own.
    if (free_address_bytes() < kAmpleAddressBytes) mallopt(M_ARENA_MAX, 2);
    try_threads(threads);
    static const Kokkos::ScopeGuard guard(quiet_settings(threads));
    started_threads = threads;
    // Under OMP_PROC_BIND, ranks with the same affinity mask would all have pinned their threads to its first
    // cores.
    if (sharing_ranks > 1 && omp_get_proc_bind() != omp_proc_bind_false) {
      const std::vector<int> cores = allowed_cores();
      parallel_for(threads, [&](int64_t) { let_thread_use(cores); });
    }
  });
  // oneDNN takes its number of threads from the calling thread's OpenMP setting.
  omp_set_dynamic(0);
  omp_set_num_threads(started_threads);
}

int thread_count() { return started_threads; }

void run_parts(int64_t parts, void (*call)(const void*, int64_t), const void* body) {
  if (parts == 1) {
    call(body, 0);
    return;
  }
  std::mutex mutex;
  std::exception_ptr failure;
  const HostSpace space;
  using Policy = Kokkos::RangePolicy<HostSpace, Kokkos::Schedule<Kokkos::Static>, Kokkos::IndexType<int64_t>>;
  Kokkos::parallel_for("dalle::host", Policy(space, 0, parts, Kokkos::ChunkSize(1)), [&](int64_t part) {
    try {
      call(body, part);
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  });
  space.fence();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace dalle::host

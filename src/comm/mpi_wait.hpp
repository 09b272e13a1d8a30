#pragma once

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "comm/stall_watchdog.hpp"

/// For this folder's sources only, which keeps mpi.h out of the rest of the program.
namespace dalle::comm {

/// Waits for the request while `goes_on(seconds waited)`, and says whether it completed. It yields, since
/// ranks may share cores, and sleeps once the wait is long. Time spent suspended does not count.
template <class GoesOn>
bool completes_while(MPI_Request& request, const GoesOn& goes_on) {
  auto last = std::chrono::steady_clock::now();
  for (double waited = 0;;) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return true;
    if (!goes_on(waited)) return false;
    if (waited > 1) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    } else {
      std::this_thread::yield();
    }
    const auto now = std::chrono::steady_clock::now();
    waited += std::min(std::chrono::duration<double>(now - std::exchange(last, now)).count(), 1.0);
  }
}

inline bool completes_within(MPI_Request& request, double seconds) {
  return completes_while(request, [&](double waited) { return waited <= seconds; });
}

/// Throws, naming the ranks that do not come, after about `seconds`. MPI then still holds the buffers of the
/// call, so it must not be entered again except to abort.
inline void wait_for(MPI_Request& request, const char* operation, double seconds) {
  StallWatchdog& watchdog = StallWatchdog::current();
  watchdog.set_stall_seconds(seconds);
  std::string stall;
  if (!completes_while(request, [&](double waited) {
        return (stall = watchdog.while_waiting(operation, waited)).empty();
      })) {
    throw Error(stall);
  }
}

}  // namespace dalle::comm

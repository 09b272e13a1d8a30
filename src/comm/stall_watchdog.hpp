#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

/// For this folder's sources only, which keeps mpi.h out of the rest of the program.
namespace dalle::comm {

/// Finds out which rank holds up a job. A rank that has waited too long pings the others. Ranks that are
/// waiting too answer, and those that do not are named. A thread covers the case that no rank is waiting.
class StallWatchdog {
 public:
  /// Collective.
  StallWatchdog();
  ~StallWatchdog();
  StallWatchdog(const StallWatchdog&) = delete;
  StallWatchdog& operator=(const StallWatchdog&) = delete;

  /// The World's.
  static StallWatchdog& current();

  void set_stall_seconds(double seconds) { stall_seconds_ = seconds; }
  /// See World::note.
  void note(std::int64_t step, const char* activity);

  /// To be called over and over in a wait, first with `waited` = 0. Returns why to give up, or nothing.
  std::string while_waiting(std::string_view awaited, double waited);
  bool has_given_up() const { return has_given_up_; }

  std::string name_of(int rank) const;
  /// " at step 12 (saving)", or nothing before the first note.
  std::string position() const;

 private:
  struct RollCall {
    double ends = 0;
    bool fatal = false;
    std::map<int, std::string> answers;
  };

  /// What is known of the present wait.
  struct Wait {
    std::optional<RollCall> call;
    bool was_called = false;
    bool has_warned = false;
  };

  void send(int rank, int tag, std::string text);
  void read_messages(const std::string& own_state);
  void ping_ranks_if_due(double waited);
  std::string verdict(const RollCall& call) const;
  void watch_main_thread(const std::stop_token& stop, clockid_t clock) const;

  std::vector<std::string> hosts_;
  int rank_ = 0;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::atomic<double> stall_seconds_;
  std::atomic<std::int64_t> step_ = 0;
  std::atomic<const char*> activity_ = nullptr;
  Wait wait_;
  int calls_made_ = 0;
  int alarms_reported_ = 0;
  bool has_given_up_ = false;
  std::deque<std::string> sent_;  // MPI may read these at any later time
  std::jthread watchdog_;
};

}  // namespace dalle::comm

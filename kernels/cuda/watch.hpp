#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace dalle::cuda {

/// Turns a stall or a lost peer into an exception. The first failure is kept, and every later call throws it:
/// work that was cut short has left wrong numbers behind.
///
/// Our own waits poll. But the driver can block too, as when a launch finds its queue full behind a
/// collective that never ends, so with peers a second thread watches for that and aborts the collectives.
class Watch {
 public:
  /// The other ranks. Both are called on either thread, with `mutex()` held.
  struct Peers {
    std::function<std::string()> error;  // empty while all is well
    std::function<void()> abort;         // makes queued collectives end; may be called again
  };

  /// Called over and over in our own waits, with what is awaited and for how many seconds. It takes over the
  /// decision that the job has stalled, and returns the reason, since it can ask the other ranks.
  using WhileWaiting = std::function<std::string(std::string_view, double)>;

  /// Marks a stretch of calls into the driver.
  class Busy {
   public:
    explicit Busy(Watch& watch);
    ~Busy();
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;

   private:
    Watch& watch_;
  };

  Watch(std::string gpu_label, double stall_seconds);

  void set_stall_seconds(double seconds) { stall_seconds_ = seconds; }

  void attach(Peers peers, WhileWaiting while_waiting = {});
  void detach();
  std::mutex& mutex() { return mutex_; }

  /// Polls until `done`. `awaited` completes "waiting for ...".
  void wait_until(std::string_view awaited, const std::function<bool()>& done);
  /// Polls for a short while, whatever has failed, and says whether `done` came true.
  bool wait_briefly(const std::function<bool()>& done) const;

  /// Throws if there has been a failure or the peers report one.
  void check();
  [[noreturn]] void fail(const std::string& reason);
  /// As `fail`, for a destructor.
  void record_failure(const std::string& reason);
  bool failed() const { return failed_; }

 private:
  void ask_peers();
  void throw_if_failed();
  std::string stall_reason(std::string_view awaited) const;
  void patrol(const std::stop_token& stop);

  std::string gpu_label_;
  std::atomic<double> stall_seconds_;
  std::mutex mutex_;
  Peers peers_;
  WhileWaiting while_waiting_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<int> busy_ = 0;
  std::atomic<std::uint64_t> signs_of_life_ = 0;
  std::jthread patrol_;
};

}  // namespace dalle::cuda

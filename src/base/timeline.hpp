#pragma once

#include <cstdint>
#include <vector>

/// Where a step's time goes. Code marks its stretches with a Span, which costs nothing unless its thread has
/// a Recorder.
namespace dalle::timeline {

/// All but `compute` are waits: they count only as far as they hold the device up.
enum class Activity { compute, communication, offload, data };

/// The time of a device's compute stream, which on a GPU runs behind the host.
class Clock {
 public:
  virtual ~Clock() = default;
  /// Marks the moment when the work queued so far ends. It does not wait.
  virtual void stamp() = 0;
  /// Waits for the stamps, forgets them, and returns each one's seconds since the first.
  virtual std::vector<double> take_stamps() = 0;
};

/// For a device whose work is done when the call returns.
class HostClock : public Clock {
 public:
  void stamp() override;
  std::vector<double> take_stamps() override;

 private:
  std::vector<double> stamps_;
};

struct Stretch {
  Activity activity = Activity::compute;
  const char* name = "";
  double begin = 0;
  double end = 0;
};

/// Collects the spans of its thread for as long as it lives.
class Recorder {
 public:
  /// Spans of `compute` are many, so only a `detailed` recorder keeps them.
  Recorder(Clock& clock, bool detailed);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Call it once, when all spans have ended. The first stretch is the whole, and the others follow by start.
  std::vector<Stretch> finish();

 private:
  friend class Span;
  struct Entry {
    Activity activity;
    const char* name;
    std::size_t begin;
    std::size_t end;
  };

  std::size_t stamp();

  Clock& clock_;
  bool detailed_;
  std::vector<Entry> entries_;
  std::size_t stamps_ = 0;
};

class Span {
 public:
  /// `name` is a literal.
  Span(Activity activity, const char* name);
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  Recorder* recorder_;
  std::size_t entry_ = 0;
  int exceptions_ = 0;
};

/// The whole's seconds in one activity. Where spans nest, the inner one counts.
double seconds_in(const std::vector<Stretch>& stretches, Activity activity);

}  // namespace dalle::timeline

#pragma once

#include <optional>
#include <string>

namespace dalle {

/// Notices a run that mostly waits for its data.
class DataWaits {
 public:
  DataWaits(bool reads_pictures, bool on_gpu) : reads_pictures_(reads_pictures), on_gpu_(on_gpu) {}

  /// For each measured step, with the time that the job has trained. Returns advice once at most.
  std::optional<std::string> add(double step_seconds, double waiting_seconds, double job_seconds);

 private:
  const char* remedy() const;

  bool reads_pictures_;
  bool on_gpu_;
  bool told_ = false;
  int steps_ = 0;
  double seconds_ = 0;
  double waited_ = 0;
};

}  // namespace dalle

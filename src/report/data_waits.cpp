#include "report/data_waits.hpp"

#include <fmt/format.h>

namespace dalle {
namespace {

/// At first nothing is loaded ahead and the caches are cold, and a short job needs no advice.
constexpr double kSecondsToSettle = 5;
constexpr int kStepsToJudge = 3;

}  // namespace

std::optional<std::string> DataWaits::add(double step_seconds, double waiting_seconds, double job_seconds) {
  if (told_ || job_seconds - step_seconds < kSecondsToSettle) return std::nullopt;
  seconds_ += step_seconds;
  waited_ += waiting_seconds;
  if (++steps_ < kStepsToJudge) return std::nullopt;
  told_ = 2 * waited_ > seconds_;
  if (!told_) return std::nullopt;
  return fmt::format("{:.0f}% of the steps' time goes to waiting for data; {}", 100 * waited_ / seconds_,
                     remedy());
}

const char* DataWaits::remedy() const {
  if (!reads_pictures_) return "copy the token files to a faster disk, such as the node's own";
  return on_gpu_ ? "give each rank more cores (srun --cpus-per-task, mpirun --bind-to none), or store the "
                   "pictures "
                   "near data.image_size, in shards on a faster disk"
                 : "start more ranks, since each decodes on one thread, or store the pictures near "
                   "data.image_size, in shards on a faster disk";
}

}  // namespace dalle

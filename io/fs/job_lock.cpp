#include "io/fs/job_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "io/fs/file_lock.hpp"
#include "io/fs/file_system.hpp"
#include "io/fs/streams.hpp"

namespace dalle::io {
namespace {

// A launcher may return a moment before the job that it has killed is gone.
constexpr int kAttempts = 20;
constexpr std::chrono::milliseconds kPause{50};

constexpr std::string_view kHolderStart = "process ";

std::string this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const char* job = std::getenv("SLURM_JOB_ID");
  return std::string(kHolderStart) + std::to_string(getpid()) + " on " + host.data() +
         (job != nullptr ? std::string(", SLURM job ") + job : "") + "\n";
}

std::string holder_of(const std::filesystem::path& file) {
  std::ifstream text(file);
  std::string holder;
  return std::getline(text, holder) ? " (" + holder + ")" : "";
}

/// False if the last holder removed the file after it was opened here.
bool is_still_named(int descriptor, const std::filesystem::path& file) {
  struct stat held{};
  if (retrying([&] { return fstat(descriptor, &held); }) < 0)
    throw_read_error("cannot look up " + file.string());
  return held.st_ino == status_of(file).inode;
}

bool is_another_file(const std::filesystem::path& file) {
  try {
    return is_file(file) && !kHolderStart.starts_with(read_start(file, std::ssize(kHolderStart)));
  } catch (const InputError&) {
    return false;  // Its holder has just removed it.
  }
}

}  // namespace

JobLock::JobLock(std::filesystem::path file, const std::filesystem::path& output) : file_(std::move(file)) {
  is_users_file_ = is_another_file(file_);
  for (int attempt = 1; !try_to_take(); ++attempt) {
    if (attempt == kAttempts) {
      throw InputError("another job is writing to " + output.string() + holder_of(file_) +
                       ". Wait for it to end, or choose another output");
    }
    std::this_thread::sleep_for(kPause);
  }
  if (is_users_file_) return;
  // The text only serves the message above, so a full disk need not matter here.
  const std::string holder = this_process();
  [[maybe_unused]] const bool named = ftruncate(descriptor_, 0) == 0 &&
                                      write(descriptor_, holder.data(), holder.size()) > 0 &&
                                      fsync(descriptor_) == 0;
}

JobLock::~JobLock() {
  if (!is_users_file_) unlink(file_.c_str());
  close(descriptor_);
}

bool JobLock::try_to_take() {
  descriptor_ =
      static_cast<int>(retrying([&] { return open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666); }));
  if (descriptor_ < 0) throw_write_error("cannot write " + file_.string());
  try {
    const LockOutcome outcome = try_to_lock(descriptor_, file_);
    if (outcome == LockOutcome::kUnsupported) {
      warning_ = with_errno("cannot lock " + file_.string()) + ", so a second job there would go unnoticed";
      return true;
    }
    if (outcome == LockOutcome::kTaken && is_still_named(descriptor_, file_)) return true;
  } catch (const Error&) {
    close(descriptor_);
    throw;
  }
  close(descriptor_);
  return false;
}

}  // namespace dalle::io

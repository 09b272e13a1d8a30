#include "io/swap/swap_folder.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "base/error.hpp"
#include "io/fs/file_lock.hpp"
#include "io/fs/file_system.hpp"

namespace dalle::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderPrefix = "dalle_hpc-swap-";
constexpr const char* kFileName = "state.swap";

void remove_with_folder(const fs::path& file) {
  ::unlink(file.c_str());
  ::rmdir(file.parent_path().c_str());
}

/// The user has named the folder, so it is theirs to mend, unless the file system is at fault.
[[noreturn]] void refuse(const std::string& action) {
  if (may_pass(errno) && errno != EACCES && errno != EPERM) throw_write_error(action);
  throw InputError(with_errno(action));
}

/// Those of other users cannot be opened, and one that cannot be asked about is left for the next job.
void remove_if_dead(const fs::path& file) {
  const int descriptor = ::open(file.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return;
  bool dead = false;
  try {
    dead = try_to_lock(descriptor, file) == LockOutcome::kTaken;
  } catch (const FileSystemError&) {  // NOLINT(bugprone-empty-catch): as above.
  }
  ::close(descriptor);
  if (dead) remove_with_folder(file);
}

}  // namespace

SwapFolder::SwapFolder(const fs::path& parent) {
  const std::string action = "cannot make a swap folder in " + parent.string();
  std::string folder = (parent / kFolderPrefix).string() + "XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) refuse(action);

  // The file gets its name only once it is locked, so that nobody takes it for a dead run's. Where the file
  // system has no locks, nobody else can take one either.
  const fs::path unlocked = fs::path(folder) / "new";
  file_ = fs::path(folder) / kFileName;
  try {
    descriptor_ = static_cast<int>(
        retrying([&] { return ::open(unlocked.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600); }));
    if (descriptor_ < 0) refuse(action);
    try_to_lock(descriptor_, unlocked);
    if (::rename(unlocked.c_str(), file_.c_str()) != 0) refuse(action);
  } catch (const Error&) {
    if (descriptor_ >= 0) ::close(descriptor_);
    remove_with_folder(unlocked);
    throw;
  }
}

// Closed first, since NFS keeps a stand-in for an open file that is removed.
SwapFolder::~SwapFolder() {
  ::close(descriptor_);
  remove_with_folder(file_);
}

// A shared scratch folder may not be listed at all, so errors only end the search.
void reclaim_swap_folders(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (!entry->path().filename().string().starts_with(kFolderPrefix) || entry->is_symlink(ignored)) continue;
    remove_if_dead(entry->path() / kFileName);
  }
}

SwapSpace probe_swap_space(const fs::path& parent) {
  reclaim_swap_folders(parent);
  const SwapFolder trial(parent);
  struct statfs system{};
  if (retrying([&] { return ::fstatfs(trial.descriptor(), &system); }) < 0)
    throw_read_error("cannot measure " + parent.string());
  return {static_cast<std::int64_t>(system.f_bavail * system.f_bsize), system.f_type == TMPFS_MAGIC};
}

}  // namespace dalle::io

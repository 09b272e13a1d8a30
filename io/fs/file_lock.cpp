#include "io/fs/file_lock.hpp"

#include <fcntl.h>

#include <cerrno>

#include "io/fs/file_system.hpp"

namespace dalle::io {

// Not flock, which GPFS keeps within one node; and not F_SETLK, which ends when the process closes any
// descriptor of the file.
LockOutcome try_to_lock(int descriptor, const std::filesystem::path& name) {
  LockOutcome outcome = LockOutcome::kTaken;
  const auto attempt = [&] {
    const struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (::fcntl(descriptor, F_OFD_SETLK, &whole) == 0) return 0;
    if (errno == EAGAIN || errno == EACCES) outcome = LockOutcome::kHeldByAnother;
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP || errno == EINVAL)
      outcome = LockOutcome::kUnsupported;
    return outcome == LockOutcome::kTaken ? -1 : 0;
  };
  if (retrying(attempt) < 0) throw FileSystemError(with_errno("cannot lock " + name.string()));
  return outcome;
}

}  // namespace dalle::io

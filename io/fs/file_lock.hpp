#pragma once

#include <filesystem>
#include <string>

namespace dalle::io {

enum class LockOutcome { kTaken, kHeldByAnother, kUnsupported };

/// Locks a file that is open for writing until that descriptor is closed, and does not wait. After
/// kUnsupported, errno says why. Any other failure is a FileSystemError about `name`.
LockOutcome try_to_lock(int descriptor, const std::filesystem::path& name);

/// Adds a line to a file that jobs on other nodes may add to as well, after ending one that was cut short. It
/// holds the file's lock meanwhile, since on NFS appends would write over each other.
void append_line(const std::filesystem::path& path, const std::string& line);

}  // namespace dalle::io

#pragma once

#include <filesystem>

namespace dalle::io {

enum class LockOutcome { kTaken, kHeldByAnother, kUnsupported };

/// Locks a file that is open for writing until that descriptor is closed, and does not wait. After
/// kUnsupported, errno says why. Any other failure is a FileSystemError about `name`.
LockOutcome try_to_lock(int descriptor, const std::filesystem::path& name);

}  // namespace dalle::io

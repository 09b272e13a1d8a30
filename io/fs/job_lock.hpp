#pragma once

#include <filesystem>
#include <string>

namespace dalle::io {

/// Keeps a second job from writing to the same output. One rank holds it. The system lets go when that
/// process ends, however it ends, so a file left by a killed job stops nobody.
class JobLock {
 public:
  /// Creates and locks `file`, whose folder must exist. Throws InputError, naming `output` and the holder, if
  /// another job has it, and Error if the file cannot be made.
  JobLock(std::filesystem::path file, const std::filesystem::path& output);
  /// Removes the file. One that held something else is only locked, and stays as it was.
  ~JobLock();
  JobLock(const JobLock&) = delete;
  JobLock& operator=(const JobLock&) = delete;

  /// For the user, if the file system has no locks; otherwise empty.
  const std::string& warning() const { return warning_; }

 private:
  bool try_to_take();

  std::filesystem::path file_;
  int descriptor_ = -1;
  bool is_users_file_ = false;
  std::string warning_;
};

}  // namespace dalle::io

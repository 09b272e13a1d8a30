#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/fs/file.hpp"

namespace dalle::io {

/// A file of checksummed records, read and written at one cursor. After a crash at any moment, it reads as
/// the records that were appended, less some of the last.
class Journal {
 public:
  /// Creates the file if there is none. The cursor is at its start.
  explicit Journal(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }

  /// Nothing at the end, or at a record that is cut short or damaged.
  std::optional<std::string> next();
  /// Drops all that follows the cursor, and adds the record.
  void append(std::string_view record);
  void sync() const { file_.sync(); }

  std::int64_t cursor() const { return cursor_; }
  /// To 0, or an earlier value of cursor().
  void seek(std::int64_t cursor) { cursor_ = cursor; }

 private:
  File file_;
  std::int64_t size_;
  std::int64_t cursor_ = 0;
};

}  // namespace dalle::io

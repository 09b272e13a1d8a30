#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "io/fs/file.hpp"

namespace dalle::io {

/// Bytes that are written once and read many times. A few megabytes stay in memory. More go to a file in
/// $TMPDIR that has no name, so that it is gone however the program ends.
class Spool {
 public:
  static constexpr std::int64_t kMemoryBytes = std::int64_t{2} << 20;

  void append(std::string_view bytes);
  std::int64_t size() const { return written_ + std::ssize(tail_); }

  /// Safe on any thread while nothing is appended.
  std::string read(std::int64_t offset, std::int64_t count) const;

 private:
  std::unique_ptr<File> file_;
  std::int64_t written_ = 0;
  std::string tail_;
};

}  // namespace dalle::io

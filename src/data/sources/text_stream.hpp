#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <streambuf>
#include <string>
#include <string_view>

#include "base/text_encoding.hpp"
#include "io/fs/file.hpp"

namespace dalle::data {

/// A text file of any size, as TextDecoder reads it. Failures are InputErrors that name the file.
class TextStream : public std::streambuf {
 public:
  TextStream(const std::filesystem::path& path, std::string_view encoding,
             std::int64_t piece_bytes = 64 << 10);

  /// The next line, without its end: LF, CRLF or CR.
  std::optional<std::string> line();
  /// Of the latest line, from 1.
  std::int64_t line_number() const { return lines_; }
  const std::filesystem::path& path() const { return file_.path(); }

 private:
  int_type underflow() override;

  io::File file_;
  std::int64_t piece_bytes_;
  TextDecoder decoder_;
  std::int64_t offset_ = 0;
  std::string text_;
  std::int64_t lines_ = 0;
};

}  // namespace dalle::data

#include "data/sources/text_stream.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "data/text/caption.hpp"

namespace dalle::data {

TextStream::TextStream(const std::filesystem::path& path, std::string_view encoding, std::int64_t piece_bytes)
    : file_(path, io::File::Mode::kRead), piece_bytes_(piece_bytes), decoder_(encoding) {}

TextStream::int_type TextStream::underflow() {
  text_.clear();
  for (bool is_last = false; text_.empty() && !is_last;) {
    const std::string bytes = io::read_up_to(file_, offset_, piece_bytes_);
    offset_ += std::ssize(bytes);
    is_last = std::ssize(bytes) < piece_bytes_;
    try {
      text_ = decoder_.decode(bytes, is_last);
    } catch (const EncodingError& error) {
      throw InputError(path().string() + ": " + error.what() + kEncodingAdvice);
    }
  }
  setg(text_.data(), text_.data(), text_.data() + text_.size());
  return text_.empty() ? traits_type::eof() : traits_type::to_int_type(text_.front());
}

std::optional<std::string> TextStream::line() {
  if (sgetc() == traits_type::eof()) return std::nullopt;
  ++lines_;
  std::string text;
  do {
    char* end = std::find_if(gptr(), egptr(), [](char byte) { return byte == '\n' || byte == '\r'; });
    text.append(gptr(), end);
    if (!limits::kTableLine.allows(text.size()))
      limits::kTableLine.check_so_far(path().string() + " line " + std::to_string(lines_), text.size());
    setg(eback(), end, egptr());
  } while (gptr() == egptr() && sgetc() != traits_type::eof());
  if (sbumpc() == '\r' && sgetc() == '\n') sbumpc();
  return text;
}

}  // namespace dalle::data

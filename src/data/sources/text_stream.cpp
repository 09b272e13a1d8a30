#include "data/sources/text_stream.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace dalle::data {

TextStream::TextStream(const std::filesystem::path& path, std::int64_t piece_bytes)
    : file_(path, io::File::Mode::kRead),
      piece_bytes_(piece_bytes),
      encoding_(find_encoding(io::read_up_to(file_, 0, 64 << 10))) {}

/// Leaves a last character that the next piece may complete.
std::size_t TextStream::whole_characters(std::string_view bytes) const {
  const auto byte = [&](std::size_t at) { return static_cast<std::uint8_t>(bytes[at]); };
  const std::size_t size = bytes.size();
  if (encoding_.unit_bytes == 2) {
    const bool first_of_pair = (byte(size - (encoding_.big_endian ? 2 : 1)) & 0xFC) == 0xD8;
    return first_of_pair ? size - 2 : size;
  }
  for (std::size_t back = 1; encoding_.unit_bytes == 1 && back <= 3; ++back) {
    if (byte(size - back) >= 0xC0) return size - back;
  }
  return size;
}

TextStream::int_type TextStream::underflow() {
  constexpr std::string_view kMark = "\uFEFF";
  std::string bytes = io::read_up_to(file_, offset_, piece_bytes_);
  const bool is_last = offset_ + std::ssize(bytes) >= file_.size();
  if (!is_last) bytes.resize(whole_characters(bytes));
  text_ = to_utf8(bytes, encoding_);
  if (offset_ == 0 && text_.starts_with(kMark)) text_.erase(0, kMark.size());
  offset_ += std::ssize(bytes);
  if (is_last) text_.erase(text_.find_last_not_of('\0') + 1);
  if (text_.find('\0') != std::string::npos) {
    throw InputError(path().string() + " is not text, for it holds NUL bytes; save it as UTF-8");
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
    if (text.size() > kMaxLineBytes) {
      throw InputError(path().string() + " line " + std::to_string(lines_) + " is longer than the limit of " +
                       std::to_string(kMaxLineBytes) + " bytes");
    }
    setg(eback(), end, egptr());
  } while (gptr() == egptr() && sgetc() != traits_type::eof());
  if (sbumpc() == '\r' && sgetc() == '\n') sbumpc();
  return text;
}

}  // namespace dalle::data

#include "base/text_encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace dalle {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMark = "\uFEFF";
/// UTF-32LE's begins like UTF-16LE's, and so comes first.
constexpr std::pair<std::string_view, std::string_view> kMarks[] = {{kMark, "UTF-8"},
                                                                    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                    {"\xFF\xFE", "UTF-16LE"},
                                                                    {"\xFE\xFF", "UTF-16BE"}};

}  // namespace

std::string_view marked_encoding(std::string_view bytes) {
  for (const auto& [mark, encoding] : kMarks) {
    if (bytes.starts_with(mark)) return encoding;
  }
  return {};
}

TextDecoder::TextDecoder(std::string_view encoding) { open(encoding.empty() ? "UTF-8" : encoding); }

void TextDecoder::open(std::string_view encoding) {
  encoding_ = encoding;
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    if (errno != EINVAL) throw Error(with_errno("cannot decode " + encoding_));
    throw InputError("iconv knows no encoding \"" + encoding_ + "\"; iconv -l lists their names");
  }
  converter_.reset(converter, iconv_close);
}

/// Moves the whole characters of `unread_` to `text`. False at a byte that is not valid.
bool TextDecoder::convert(std::string& text, bool is_last) {
  char* from = unread_.data();
  std::size_t left = unread_.size();
  const auto run = [&](char** input) {
    std::array<char, 4096> block;
    char* to = block.data();
    std::size_t room = block.size();
    const int error = iconv(converter_.get(), input, &left, &to, &room) == std::size_t(-1) ? errno : 0;
    text.append(block.data(), to);
    return error;
  };
  int error = E2BIG;
  while (error == E2BIG) error = run(&from);
  // Some encodings hold a letter back until they know that no accent follows.
  if (error == 0 && is_last) error = run(nullptr);
  unread_.erase(0, from - unread_.data());
  return error == 0 || (error == EINVAL && !is_last);
}

std::string TextDecoder::decode(std::string_view piece, bool is_last) {
  if (at_start_ && !marked_encoding(piece).empty()) open(marked_encoding(piece));
  unread_ += piece;
  std::string text;
  const bool is_valid = convert(text, is_last);
  if (std::exchange(at_start_, false) && text.starts_with(kMark)) text.erase(0, kMark.size());

  const std::size_t end = at_padding_ ? 0 : std::min(text.find('\0'), text.size());
  const bool nul_inside = text.find_first_not_of('\0', end) != std::string::npos;
  at_padding_ = at_padding_ || end < text.size();
  text.resize(end);
  line_ += std::ranges::count(text, '\n');
  if (is_valid && !nul_inside) return text;
  throw EncodingError("line " + std::to_string(line_) + " is not " + encoding_ + " text" +
                      (nul_inside ? ", for it holds NUL bytes" : ""));
}

std::string decode_text(std::string_view bytes, std::string_view encoding) {
  return TextDecoder(encoding).decode(bytes, true);
}

}  // namespace dalle

#include "data/first_ids.hpp"

#include "base/limits.hpp"

namespace dalle::data {
namespace {

/// Ordinary captions are shorter than these allow, and are tokenized whole.
constexpr std::int64_t kLeastBytes = 4096;
constexpr std::int64_t kBytesPerId = 16;
/// The ids next to a cut may not be the whole text's.
constexpr std::int64_t kSpareIds = 256;

/// Ends before a space, if one is near, and else between two characters.
std::string_view start_of(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  if (const std::size_t space = text.rfind(' ', bytes); space != std::string_view::npos && space > bytes / 2)
    return text.substr(0, space);
  for (int back = 0; back < 3 && (text[bytes] & 0xC0) == 0x80; ++back) --bytes;
  return text.substr(0, bytes);
}

}  // namespace

std::vector<std::int32_t> first_ids(const TextTokenizer& tokenizer, std::string_view text,
                                    std::int64_t wanted) {
  text = start_of(text, limits::kCaptionBytes.most);
  for (std::int64_t bytes = kLeastBytes + kBytesPerId * wanted;; bytes *= 4) {
    const std::string_view start = start_of(text, bytes);
    std::vector<std::int32_t> ids = tokenizer.encode(start);
    if (start.size() == text.size() || std::ssize(ids) > wanted + kSpareIds) return ids;
  }
}

}  // namespace dalle::data

#include "data/text/word_counts.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <span>

#include "base/error.hpp"
#include "data/text/caption.hpp"
#include "io/fs/checksum.hpp"

namespace dalle::data {
namespace {

enum class Kind { kSpace, kLetter, kDigit, kSign };

Kind kind_of(utf8proc_int32_t code) {
  if (code == ' ') return Kind::kSpace;
  const char category = utf8proc_category_string(code)[0];
  return category == 'L' || category == 'M' ? Kind::kLetter : category == 'N' ? Kind::kDigit : Kind::kSign;
}

/// Seven bits to a byte, low bits first; the top bit says that more follow.
void append_number(std::string& bytes, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

void require_intact(bool intact) {
  if (!intact) throw Error("the word counts from another rank are damaged");
}

std::uint64_t take_number(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require_intact(!bytes.empty() && shift < 63);
    const std::uint64_t byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
}

}  // namespace

std::vector<std::string> split_words(std::string_view text) {
  const std::string cleaned = clean_caption(text);
  if (cleaned.empty()) return {};
  std::vector<std::string> words = {" "};
  Kind previous = Kind::kSpace;
  for (std::size_t at = 0; at < cleaned.size();) {
    utf8proc_int32_t code = 0;
    const std::size_t length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&cleaned[at]), cleaned.size() - at, &code);
    const Kind kind = kind_of(code);
    const bool continues = previous == Kind::kSpace || (kind == previous && kind != Kind::kDigit);
    if (!continues || words.back().size() + length > kMaxWordBytes) words.emplace_back();
    words.back().append(cleaned, at, length);
    previous = kind;
    at += length;
  }
  return words;
}

void WordCounts::add(std::string_view caption) {
  const int level = std::min(std::countr_zero(io::checksum(std::as_bytes(std::span(caption)))), kLevels - 1);
  if (level < lowest_level_) return;
  for (std::string& word : split_words(caption)) count(level, std::move(word), 1);
}

// Entries only ever add up, so the lowest level that fits is the same in whatever order they arrive.
void WordCounts::count(int level, std::string word, std::int64_t times) {
  if (level < lowest_level_) return;
  const auto [entry, is_new] = levels_[level].try_emplace(std::move(word), 0);
  entry->second += times;
  if (is_new) ++entries_;
  while (entries_ > max_entries_ && lowest_level_ < kLevels) drop_lowest_level();
}

void WordCounts::drop_lowest_level() { entries_ -= std::exchange(levels_[lowest_level_++], {}).size(); }

std::string WordCounts::serialize() const {
  std::string bytes;
  append_number(bytes, lowest_level_);
  for (int level = lowest_level_; level < kLevels; ++level) {
    append_number(bytes, levels_[level].size());
    for (const auto& [word, times] : levels_[level]) {
      append_number(bytes, times);
      append_number(bytes, word.size());
      bytes += word;
    }
  }
  return bytes;
}

void WordCounts::merge(std::string_view serialized) {
  const std::uint64_t lowest = take_number(serialized);
  require_intact(lowest <= kLevels);
  while (std::cmp_less(lowest_level_, lowest)) drop_lowest_level();
  for (int level = lowest; level < kLevels; ++level) {
    for (std::uint64_t left = take_number(serialized); left > 0; --left) {
      const std::int64_t times = take_number(serialized);
      const std::size_t length = take_number(serialized);
      require_intact(length <= std::min(kMaxWordBytes, serialized.size()));
      count(level, std::string(serialized.substr(0, length)), times);
      serialized.remove_prefix(length);
    }
  }
  require_intact(serialized.empty());
}

std::vector<std::pair<std::string, std::int64_t>> WordCounts::sorted() const {
  std::unordered_map<std::string_view, std::int64_t> totals;
  for (const auto& level : levels_) {
    for (const auto& [word, times] : level) totals[word] += times;
  }
  std::vector<std::pair<std::string, std::int64_t>> words(totals.begin(), totals.end());
  std::sort(words.begin(), words.end());
  return words;
}

}  // namespace dalle::data

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dalle::data {

/// A longer word is cut into pieces of this size, which bounds the time that any one takes.
constexpr std::size_t kMaxWordBytes = 64;

/// Cleans `text` and splits it into runs of letters, single digits and runs of other signs. A space belongs
/// to the word after it, and the first word gets one too, so a word has the same ids wherever it stands.
std::vector<std::string> split_words(std::string_view text);

/// How often each word occurs in a set of captions. The result depends on the captions alone, not on their
/// order or on how they were shared out before merging. When the table outgrows `max_entries`, it keeps
/// the words of a half, then a quarter, and so on, of the captions, chosen by hash.
class WordCounts {
 public:
  explicit WordCounts(std::int64_t max_entries = 1'000'000) : max_entries_(max_entries) {}

  void add(std::string_view caption);

  /// Bytes for `merge` on another rank.
  std::string serialize() const;
  void merge(std::string_view serialized);

  std::vector<std::pair<std::string, std::int64_t>> sorted() const;

 private:
  static constexpr int kLevels = 32;

  void count(int level, std::string word, std::int64_t times);
  void drop_lowest_level();

  std::int64_t max_entries_;
  std::int64_t entries_ = 0;
  int lowest_level_ = 0;
  /// Level k counts one caption in 2^(k+1).
  std::array<std::unordered_map<std::string, std::int64_t>, kLevels> levels_;
};

}  // namespace dalle::data

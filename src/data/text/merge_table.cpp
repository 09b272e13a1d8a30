#include "data/text/merge_table.hpp"

#include <algorithm>
#include <array>
#include <queue>
#include <utility>

#include "base/error.hpp"
#include "data/text/unicode.hpp"

namespace dalle::data::text {
namespace {

constexpr std::int32_t kGone = -1;

constexpr std::array<char32_t, 256> kLetters = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte)
    letters[byte] = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
  return letters;
}();

}  // namespace

void MergeTable::add(std::int32_t left, std::int32_t right, std::int32_t merged) {
  merges_[bpe::pair_of(left, right)] = {count_++, merged};
}

void MergeTable::merge(Ids& word, Ids& ids) const {
  struct Link {
    std::int32_t before;
    std::int32_t after;
    const Merge* merge;  ///< With the token after this one.
  };
  using RankAndPlace = std::pair<std::int32_t, std::int32_t>;
  const auto size = static_cast<std::int32_t>(word.size());
  std::vector<Link> links(size);
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto look_up = [&](std::int32_t at) {
    Link& link = links[at];
    const auto found =
        link.after < size ? merges_.find(bpe::pair_of(word[at], word[link.after])) : merges_.end();
    link.merge = found == merges_.end() ? nullptr : &found->second;
    if (link.merge != nullptr) queue.emplace(link.merge->rank, at);
  };
  for (std::int32_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1, nullptr};
    look_up(at);
  }
  while (!queue.empty()) {
    const auto [rank, at] = queue.top();
    queue.pop();
    Link& link = links[at];
    if (word[at] == kGone || link.merge == nullptr || link.merge->rank != rank) continue;
    word[at] = link.merge->merged;
    word[link.after] = kGone;
    link.after = links[link.after].after;
    if (link.after < size) links[link.after].before = at;
    look_up(at);
    if (link.before >= 0) look_up(link.before);
  }
  for (std::int32_t at = 0; at < size; at = links[at].after) ids.push_back(word[at]);
  word.clear();
}

std::vector<bpe::Pair> MergeTable::pairs() const {
  std::vector<bpe::Pair> all;
  all.reserve(merges_.size());
  for (const auto& entry : merges_) all.push_back(entry.first);
  std::ranges::sort(all, {}, [&](bpe::Pair pair) { return merges_.at(pair).rank; });
  return all;
}

std::span<const std::int32_t> ids_to_decode(std::span<const std::int32_t> ids, std::int64_t vocabulary_size) {
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= vocabulary_size) {
      throw InputError("text id " + std::to_string(id) + " is outside the vocabulary of " +
                       std::to_string(vocabulary_size));
    }
  }
  while (!ids.empty() && ids.back() == 0) ids = ids.first(ids.size() - 1);
  return ids;
}

char32_t letter_for_byte(unsigned char byte) { return kLetters[byte]; }

std::string letters_for_bytes(std::string_view bytes) {
  std::string letters;
  for (const char byte : bytes) append(letters, letter_for_byte(byte));
  return letters;
}

std::string bytes_for_letters(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto found = std::find(kLetters.begin(), kLetters.end(), take_code(rest));
    if (found == kLetters.end()) return std::string(token);
    bytes += static_cast<char>(found - kLetters.begin());
  }
  return bytes;
}

}  // namespace dalle::data::text

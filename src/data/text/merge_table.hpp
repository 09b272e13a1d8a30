#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/limits.hpp"
#include "data/text/bpe_merges.hpp"

namespace dalle::data::text {

using bpe::Ids;

constexpr std::int64_t kMaxVocabulary = limits::kVocabulary.most;

struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};
using Vocabulary = std::unordered_map<std::string, std::int32_t, TextHash, std::equal_to<>>;

/// The merges of a BPE, in the order of their ranks.
class MergeTable {
 public:
  void add(std::int32_t left, std::int32_t right, std::int32_t merged);

  /// Merges the pair of lowest rank, the leftmost among equals, until none is left, and appends the result
  /// to `ids`. Takes n log n time, and uses `word` up.
  void merge(Ids& word, Ids& ids) const;

  /// By rank.
  std::vector<bpe::Pair> pairs() const;

 private:
  struct Merge {
    std::int32_t rank;
    std::int32_t merged;
  };
  std::unordered_map<bpe::Pair, Merge> merges_;
  std::int32_t count_ = 0;
};

/// `ids` without the zeros at its end; an earlier 0 may be a real token.
/// Throws InputError for an id outside the vocabulary.
std::span<const std::int32_t> ids_to_decode(std::span<const std::int32_t> ids, std::int64_t vocabulary_size);

/// Byte-level vocabularies write each byte as a visible character: itself, or else one from U+0100 up.
char32_t letter_for_byte(unsigned char byte);
std::string letters_for_bytes(std::string_view bytes);
/// A token with other characters stands for itself.
std::string bytes_for_letters(std::string_view token);

}  // namespace dalle::data::text

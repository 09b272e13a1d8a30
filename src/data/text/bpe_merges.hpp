#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "data/text/text_tokenizer.hpp"

/// What learning a BPE and using one share. Byte b has id b + 1, and merge m makes id 257 + m.
namespace dalle::data::bpe {

using Ids = std::vector<std::int32_t>;

/// Two neighbouring ids, the left one in the high half.
using Pair = std::uint64_t;

constexpr Pair pair_of(std::int32_t left, std::int32_t right) {
  return static_cast<Pair>(left) << 32 | static_cast<Pair>(right);
}
constexpr std::int32_t left_of(Pair pair) { return static_cast<std::int32_t>(pair >> 32); }
constexpr std::int32_t right_of(Pair pair) { return static_cast<std::int32_t>(pair); }

Ids byte_ids(std::string_view word);

/// Replaces every `pair` by `merged`, from left to right.
void merge_pair(Ids& ids, Pair pair, std::int32_t merged);

std::unique_ptr<TextTokenizer> make_tokenizer(const std::vector<Pair>& merges);

}  // namespace dalle::data::bpe

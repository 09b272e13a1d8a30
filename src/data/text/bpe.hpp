#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "data/text/text_tokenizer.hpp"
#include "data/text/word_counts.hpp"

namespace dalle::data {

/// Padding and the 256 bytes.
constexpr std::int64_t kMinBpeVocabulary = 257;

/// How a serialised BPE begins.
constexpr std::string_view kBpeKind = "dalle_hpc byte-level BPE";

/// Learns a byte-level BPE by merging the most frequent pair until the vocabulary has `max_vocabulary` ids
/// or no pair occurs twice. Equal counts give equal tokenizers on any machine.
std::unique_ptr<TextTokenizer> learn_bpe(const WordCounts& words, std::int64_t max_vocabulary);

/// The part of `load_tokenizer` for this kind.
std::unique_ptr<TextTokenizer> load_bpe(std::string_view serialized, std::string_view origin);

}  // namespace dalle::data

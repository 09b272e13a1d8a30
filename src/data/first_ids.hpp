#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "data/text/text_tokenizer.hpp"

namespace dalle::data {

/// All ids of a text that has at most `wanted`, and otherwise more than `wanted`, of which those first ones
/// are the whole text's. A long text is cut before it is tokenized, at limits::kCaptionBytes at the latest.
std::vector<std::int32_t> first_ids(const TextTokenizer& tokenizer, std::string_view text,
                                    std::int64_t wanted);

}  // namespace dalle::data

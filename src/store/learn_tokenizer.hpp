#pragma once

#include <memory>
#include <string>

#include "data/picture_source.hpp"
#include "data/text/text_tokenizer.hpp"
#include "runtime/context.hpp"

/// Passes over all captions of a source, which the ranks share. No result depends on the number of ranks.
namespace dalle {

/// A BPE of at most `vocabulary` ids. Collective.
std::unique_ptr<data::TextTokenizer> learn_tokenizer(const Context& context,
                                                     const data::PictureSource& source, int64_t vocabulary);

}  // namespace dalle

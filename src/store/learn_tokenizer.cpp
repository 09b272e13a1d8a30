#include "store/learn_tokenizer.hpp"

#include <algorithm>
#include <functional>

#include "data/text/bpe.hpp"

namespace dalle {
namespace {

constexpr int64_t kCaptionsAtOnce = 512;

/// Visits the samples of this rank's share, without their pictures.
void for_own_samples(const Context& context, const data::PictureSource& source,
                     const std::function<void(const data::Sample&)>& visit) {
  const comm::Range own = context.world.share_of(source.size());
  for (int64_t done = 0; done < own.count; done += kCaptionsAtOnce) {
    const int64_t count = std::min(kCaptionsAtOnce, own.count - done);
    for (const data::Sample& sample :
         load_samples(source, own.first + done, count, {.threads = context.backend.threads})) {
      visit(sample);
    }
  }
}

}  // namespace

std::unique_ptr<data::TextTokenizer> learn_tokenizer(const Context& context,
                                                     const data::PictureSource& source, int64_t vocabulary) {
  data::WordCounts words;
  for_own_samples(context, source, [&](const data::Sample& sample) {
    for (const std::string& caption : sample.captions) words.add(caption);
  });
  // One rank at a time, so that rank 0 never holds more than two tables.
  for (int rank = 1; rank < context.world.size(); ++rank) {
    const std::vector<std::string> parts =
        context.world.gather(rank == context.world.rank() ? words.serialize() : "");
    if (context.world.is_root()) words.merge(parts[rank]);
  }
  return data::load_tokenizer(context.world.broadcast(
      context.world.is_root() ? data::learn_bpe(words, vocabulary)->serialize() : ""));
}

}  // namespace dalle

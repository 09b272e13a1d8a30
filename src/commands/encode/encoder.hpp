#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "data/picture_source.hpp"
#include "data/text/text_tokenizer.hpp"
#include "io/tokens/writer.hpp"
#include "store/image_tokenizer.hpp"
#include "train/datasets/source_check.hpp"

namespace dalle::encoding {

/// What became of one sample of the source.
struct Result {
  std::optional<data::BadSample> bad;
  /// Its image ids are those of every crop, one after another.
  io::EncodedSample encoded;
  /// Too long, and not to be cut.
  int64_t dropped_captions = 0;
  data::PictureMark mark;
};

/// A batch's results, as they travel to rank 0 and lie in the journal.
std::string pack(const std::vector<Result>& results);
std::vector<Result> unpack(std::string_view bytes);

/// The source, the VAE and the text tokenizer of one encoding. The same on every rank.
class Encoder {
 public:
  /// Compares the source with `earlier`. The pictures' marks come with the results, unless `some_pictures`
  /// asks for them now. Collective.
  Encoder(const Context& context, const config::Settings& settings,
          const std::optional<io::StoredMarks>& earlier, bool some_pictures = false);

  const data::PictureSource& source() const { return *source_; }
  const PictureCodec& codec() const { return vae_->codec(); }
  const io::TokenFormat& format() const { return format_; }
  /// All that the rows depend on, as lines of "WHAT: VALUE".
  const std::string& recipe() const { return format_.recipe_text; }
  const SourceCheck& check() const { return check_; }
  io::ModelView vae() const { return vae_->view(); }

  /// In samples. It does not depend on the ranks, so neither does any result.
  int64_t batch_size() const;
  /// Results that lack only their codes, and every crop of those that are not bad.
  struct Batch {
    std::vector<Result> results;
    std::vector<io::Picture> pictures;
  };
  /// Safe on any thread.
  Batch load(int64_t first, int64_t count) const;
  std::vector<Result> encode(std::vector<Result> results, const Tensor& pixels, int64_t first) const;

  /// Whether the picture of an earlier job's result has since been replaced or repaired. Safe on any thread.
  bool is_out_of_date(const Result& result, int64_t index) const;
  int threads() const { return options_.threads; }

 private:
  Result with_captions(data::Sample& sample, int64_t index) const;
  std::string describe() const;

  std::unique_ptr<ImageTokenizer> vae_;
  bool noisy_;
  std::unique_ptr<data::PictureSource> source_;
  SourceCheck check_;
  data::SampleOptions options_;
  std::unique_ptr<data::TextTokenizer> tokenizer_;
  bool truncate_;
  rng::Key seed_;
  io::TokenFormat format_;
};

}  // namespace dalle::encoding

#include "io/tokens/token_file.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "io/fs/checksum.hpp"
#include "io/fs/file_system.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/tokens/names.hpp"
#include "io/tokens/vae.hpp"

namespace dalle::io {
namespace fs = std::filesystem;
namespace names = token_names;
namespace {

using std::to_string;

hdf5::File open_finished(const fs::path& path) {
  if (is_folder(path)) throw InputError(path.string() + " is a folder, not a token file");
  const bool exists = path_exists(path);
  if (exists ? path.extension() == ".partial" : path_exists(path.string() + ".partial")) {
    throw InputError(path.string() +
                     " is unfinished: encode is still writing it, or was stopped; run encode again");
  }
  hdf5::File file = hdf5::File::open(path);
  if (file.attribute(names::kUnfinished)) {
    throw InputError(path.string() +
                     " is unfinished: its writer is still running or was killed; run encode again");
  }
  return file;
}

hdf5::Dataset open_integers(const hdf5::File& file, const char* name, std::size_t rank, const char* layout,
                            std::int64_t cache_bytes) {
  hdf5::Dataset dataset = file.dataset(name, cache_bytes);
  if (!dataset.holds_integers())
    throw InputError(dataset.name() + " must hold integers; convert it, as with astype('int32')");
  const hdf5::Shape& shape = dataset.shape();
  const std::string has_shape = dataset.name() + " has shape " + hdf5::describe(shape);
  if (shape.size() != rank) throw InputError(has_shape + ", but must be " + layout);
  if (*std::min_element(shape.begin(), shape.end()) < 1) throw InputError(has_shape + ": it is empty");
  limits::kTokenRows.check(dataset.name(), shape.front());
  limits::kRowIds.check(dataset.name(),
                        std::accumulate(shape.begin() + 1, shape.end(), 1.0, std::multiplies()));
  return dataset;
}

/// Rows of ids, with the vocabulary that bounds them.
struct IdTable {
  hdf5::Dataset dataset;
  const char* vocabulary_name;
  std::int64_t vocabulary = 0;

  void read(std::int64_t first_row, std::span<std::int32_t> ids) const {
    const std::int64_t length = dataset.row_length();
    const std::vector<std::int64_t> values = dataset.read_integers(first_row, std::ssize(ids) / length);
    for (std::int64_t at = 0; at < std::ssize(values); ++at) {
      if (values[at] < 0 || values[at] >= vocabulary) {
        throw InputError(dataset.name() + " row " + to_string(first_row + at / length) + " has the id " +
                         to_string(values[at]) + " at position " + to_string(at % length) + ", but " +
                         vocabulary_name + " = " + to_string(vocabulary) + " allows only 0 to " +
                         to_string(vocabulary - 1));
      }
      ids[at] = static_cast<std::int32_t>(values[at]);
    }
  }

  void verify() const {
    constexpr std::int64_t kIdsAtOnce = 1 << 17;
    const std::int64_t rows_at_once = std::max<std::int64_t>(1, kIdsAtOnce / dataset.row_length());
    std::vector<std::int32_t> ids;
    for (std::int64_t row = 0; row < dataset.rows(); row += rows_at_once) {
      ids.resize(std::min(rows_at_once, dataset.rows() - row) * dataset.row_length());
      read(row, ids);
    }
  }
};

}  // namespace

struct TokenFile::State {
  fs::path path;
  hdf5::File file;
  std::int64_t version;
  IdTable images;
  IdTable texts;
  std::optional<hdf5::Dataset> offsets;
  TokenFormat format;

  State(const fs::path& file_path, const TokenFileOptions& options)
      : path(file_path),
        file(open_finished(path)),
        version(file.format_version(kTokenFormatVersion)),
        images{open_integers(file, names::kImages, 3, "[N, rows, columns]", options.cache_bytes / 4 * 3),
               names::kImageVocabulary},
        texts{open_integers(file, names::kTexts, 2, "[N, length]", options.cache_bytes / 4),
              names::kTextVocabulary} {
    format = {.grid_rows = images.dataset.shape()[1],
              .grid_columns = images.dataset.shape()[2],
              .text_length = texts.dataset.shape()[1],
              .num_image_tokens = read_vocabulary(images),
              .num_text_tokens = read_vocabulary(texts),
              .text_tokenizer = options.read_tokenizer ? read_tokenizer() : "",
              .vae_fingerprint = string_attribute(names::kVaeFingerprint),
              .vae_path = string_attribute(names::kVaePath),
              .crops = read_crops(),
              .recipe = string_attribute(names::kRecipe),
              .recipe_text = string_attribute(names::kRecipeText),
              .files_beside = string_attribute(names::kFilesBeside),
              .vae_file = has_carried_vae(file) ? path : fs::path()};
    open_offsets();
  }

  std::int64_t read_vocabulary(IdTable& table) const {
    const std::optional<std::int64_t> size = file.integer_attribute(table.vocabulary_name);
    if (!size) {
      throw InputError(path.string() + " has no root attribute " + table.vocabulary_name +
                       ", the size of the vocabulary");
    }
    constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();
    if (*size < 1 || *size > kLargest) {
      throw InputError(path.string() + ": attribute " + table.vocabulary_name + " is " + to_string(*size) +
                       ", but must be from 1 to " + to_string(kLargest));
    }
    return table.vocabulary = *size;
  }

  std::int64_t read_crops() const {
    const std::int64_t crops = file.integer_attribute(names::kCrops).value_or(1);
    if (crops >= 1 && images.dataset.rows() % crops == 0) return crops;
    throw InputError(path.string() + ": attribute crops is " + to_string(crops) + ", but must divide the " +
                     to_string(images.dataset.rows()) + " rows");
  }

  std::string string_attribute(const char* name) const {
    const Attribute value = file.attribute(name).value_or(std::string());
    if (const auto* text = std::get_if<std::string>(&value)) return *text;
    throw InputError(path.string() + ": attribute " + name + " must be a string");
  }

  std::string read_tokenizer() const {
    if (!file.has(names::kTokenizer)) return {};
    const hdf5::Dataset dataset = file.dataset(names::kTokenizer);
    std::string tokenizer = dataset.read_string();
    const std::string expected = string_attribute(names::kTokenizerFingerprint);
    if (!expected.empty() && expected != fingerprint(tokenizer)) {
      throw InputError(dataset.name() + " is damaged or was edited: it does not match " +
                       names::kTokenizerFingerprint);
    }
    return tokenizer;
  }

  void check_captions_of_a_picture(std::int64_t captions) const {
    limits::kCaptionIds.check_so_far(texts.dataset.name(), captions * format.text_length);
  }

  void open_offsets() {
    const std::int64_t samples = images.dataset.rows();
    const std::int64_t captions = texts.dataset.rows();
    if (!file.has(names::kCaptionOffsets)) {
      if (samples == captions) return;
      throw InputError(texts.dataset.name() + " has " + to_string(captions) + " rows and /" + names::kImages +
                       " has " + to_string(samples) + "; they must agree unless /" + names::kCaptionOffsets +
                       " groups the captions");
    }
    offsets = open_integers(file, names::kCaptionOffsets, 1, "[N + 1]", std::int64_t{1} << 20);
    if (offsets->rows() != samples + 1) {
      throw InputError(offsets->name() + " has " + to_string(offsets->rows()) + " rows, but " +
                       to_string(samples) + " pictures need " + to_string(samples + 1));
    }
    check_captions_of_a_picture((captions + samples - 1) / samples);
    const std::int64_t first = offsets->read_integers(0, 1).front();
    const std::int64_t last = offsets->read_integers(samples, 1).front();
    if (first != 0 || last != captions) {
      throw InputError(offsets->name() + " runs from " + to_string(first) + " to " + to_string(last) +
                       ", but must run from 0 to " + to_string(captions) + ", the rows of /" + names::kTexts);
    }
  }

  /// The `count` + 1 offsets around `count` samples.
  std::vector<std::int64_t> read_offsets(std::int64_t first_sample, std::int64_t count) const {
    std::vector<std::int64_t> values = offsets->read_integers(first_sample, count + 1);
    for (std::int64_t at = 0; at < count; ++at) {
      if (values[at] >= 0 && values[at] < values[at + 1] && values[at + 1] <= texts.dataset.rows()) {
        check_captions_of_a_picture(values[at + 1] - values[at]);
        continue;
      }
      throw InputError(offsets->name() + " row " + to_string(first_sample + at) + " is " +
                       to_string(values[at]) + " and the next is " + to_string(values[at + 1]) +
                       "; each picture needs at least one of the " + to_string(texts.dataset.rows()) +
                       " captions");
    }
    return values;
  }

  /// Names and captions are only ever shown, so a user's dataset of another layout is ignored.
  std::string label(const char* name, std::int64_t row, const IdTable& labelled) const {
    if (!file.has(name)) return {};
    const hdf5::Dataset dataset = file.dataset(name);
    const bool fits = dataset.holds_strings() && dataset.shape() == hdf5::Shape{labelled.dataset.rows()};
    return fits ? dataset.read_string(row) : "";
  }
};

TokenFile::TokenFile(const fs::path& path, const TokenFileOptions& options)
    : state_(std::make_unique<State>(path, options)) {}
TokenFile::~TokenFile() = default;
TokenFile::TokenFile(TokenFile&&) noexcept = default;
TokenFile& TokenFile::operator=(TokenFile&&) noexcept = default;

const fs::path& TokenFile::path() const { return state_->path; }
const TokenFormat& TokenFile::format() const { return state_->format; }
std::int64_t TokenFile::format_version() const { return state_->version; }
std::int64_t TokenFile::samples() const { return state_->images.dataset.rows(); }
std::int64_t TokenFile::captions() const { return state_->texts.dataset.rows(); }

void TokenFile::read_images(std::int64_t first_sample, std::span<std::int32_t> ids) const {
  state_->images.read(first_sample, ids);
}

void TokenFile::read_texts(std::int64_t first_caption, std::span<std::int32_t> ids) const {
  state_->texts.read(first_caption, ids);
}

TokenFile::CaptionRows TokenFile::captions_of(std::int64_t sample) const {
  const std::vector<std::int64_t> bounds = caption_offsets(sample, 1);
  return {bounds[0], bounds[1] - bounds[0]};
}

std::vector<std::int64_t> TokenFile::caption_offsets(std::int64_t first_sample, std::int64_t count) const {
  if (state_->offsets) return state_->read_offsets(first_sample, count);
  std::vector<std::int64_t> offsets(count + 1);
  std::iota(offsets.begin(), offsets.end(), first_sample);
  return offsets;
}

std::vector<std::uint64_t> TokenFile::picture_checksums(std::int64_t first_sample, std::int64_t count) const {
  if (state_->file.has(names::kPictureChecksums)) {
    const hdf5::Dataset dataset = state_->file.dataset(names::kPictureChecksums);
    // A file whose rows were cut or added to by hand has outlived them.
    if (dataset.holds_integers() && dataset.shape() == hdf5::Shape{samples()}) {
      const std::vector<std::int64_t> values = dataset.read_integers(first_sample, count);
      return {values.begin(), values.end()};
    }
  }
  return std::vector<std::uint64_t>(count);
}

std::uint64_t TokenFile::stated_checksum() const {
  return state_->file.integer_attribute(names::kRowsChecksum).value_or(0);
}

std::string TokenFile::key(std::int64_t sample) const {
  return state_->label(names::kKeys, sample, state_->images);
}

std::string TokenFile::caption_text(std::int64_t caption) const {
  return state_->label(names::kCaptions, caption, state_->texts);
}

void TokenFile::check_stored(std::int64_t most_chunks) const {
  state_->images.dataset.check_stored(most_chunks);
  state_->texts.dataset.check_stored(most_chunks);
  if (state_->offsets) state_->offsets->check_stored(most_chunks);
}

void TokenFile::verify() const {
  constexpr std::int64_t kOffsetsAtOnce = 1 << 16;
  for (std::int64_t sample = 0; state_->offsets && sample < samples(); sample += kOffsetsAtOnce) {
    state_->read_offsets(sample, std::min(kOffsetsAtOnce, samples() - sample));
  }
  state_->texts.verify();
  state_->images.verify();
}

}  // namespace dalle::io

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "data/picture_source.hpp"
#include "data/sources/caption_file.hpp"
#include "data/sources/file_names.hpp"
#include "data/sources/passed_over.hpp"
#include "data/sources/records.hpp"

/// How sources are opened. Rank 0 surveys one into a Layout and an index with a record for each sample,
/// sorted by key. Every rank gets both, and reads samples through them. Rank 0 also keeps the name of each
/// picture that it passed over, with the reason.
namespace dalle::data {

struct Layout {
  enum Kind : char { kFolder, kShards, kTable };

  Kind kind = kFolder;
  std::string root;  ///< Where a folder's or a table's paths start.
  /// A folder's caption suffixes, as they are spelt there and best first; or the paths of the shards.
  std::vector<std::string> names;
  std::string notice;
  std::string advice;  ///< For when no sample has a caption.
  std::string fingerprint;
};

/// The part of a source that depends on its kind. Safe on any thread.
class SampleReader {
 public:
  using Entry = RecordIndex::Entry;
  virtual ~SampleReader() = default;

  virtual std::string flaw(const Entry&) const { return {}; }
  virtual std::string picture_bytes(const Entry& entry) const = 0;
  virtual std::vector<std::string> captions(const Entry& entry) const = 0;
  virtual bool was_misread(const Entry&) const { return false; }
  virtual Stamp stamp(const Entry& entry) const = 0;
};

bool has_shards(const std::filesystem::path& folder);
/// A folder of shards gives their layout, and leaves the index empty.
Layout survey_folder(const std::filesystem::path& folder, const SourceOptions& options, RecordIndex& index,
                     RecordIndex& passed_over);
std::unique_ptr<SampleReader> folder_reader(const Layout& layout, const SourceOptions& options);

/// Collective: the ranks share the work, and rank 0 gets the index and the completed layout.
void survey_shards(Layout& layout, const SourceOptions& options, const Ranks& ranks, RecordIndex& index,
                   RecordIndex& passed_over);
std::unique_ptr<SampleReader> shard_reader(const Layout& layout, const SourceOptions& options);

bool is_json_table(const std::filesystem::path& table, const SourceOptions& options);
Layout survey_table(const std::filesystem::path& table, const SourceOptions& options, RecordIndex& index);
std::unique_ptr<SampleReader> table_reader(const Layout& layout);

/// As if the file were a picture; zeros if it is missing.
Stamp file_stamp(const std::filesystem::path& path);

}  // namespace dalle::data

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "data/sources/survey.hpp"
#include "data/text/caption.hpp"
#include "io/checkpoint/run_folder.hpp"
#include "io/fs/file_system.hpp"
#include "io/image/picture_file.hpp"

namespace dalle::data {
namespace {

namespace fs = std::filesystem;

bool holds_picture(const std::string& path) {
  try {
    return io::starts_like_a_picture(
        io::read_up_to(io::File(path, io::File::Mode::kRead), 0, io::kPictureHeadBytes));
  } catch (const InputError&) {
    return false;
  }
}

bool is_shard(std::string_view name) {
  const std::string suffix = lower_suffix_of(name);
  const bool compressed = suffix == ".gz" || suffix == ".bz2" || suffix == ".xz" || suffix == ".zst";
  return suffix == ".tar" || suffix == ".tgz" || (compressed && lower_suffix_of(stem_of(name)) == ".tar");
}

/// What encode draws beside a token file.
bool is_own_sheet(std::string_view path) {
  constexpr std::string_view kEnding = ".sheet.png";
  return path.ends_with(kEnding) &&
         io::path_exists(std::string(path.substr(0, path.size() - kEnding.size())) + ".skipped.tsv");
}

/// A training run's previews would join its data, and change it with every save.
bool holds_previews(const fs::path& folder) {
  const io::RunFolder run(folder.parent_path());
  return folder == run.sample_file(0).parent_path() && io::path_exists(run.input_file()) &&
         io::path_exists(run.metrics_file());
}

bool has_name_of_preview(const std::string& path) {
  std::int64_t step = 0;
  std::from_chars(path.data() + (path.rfind('_') + 1), path.data() + path.size(), step);
  return io::RunFolder(fs::path(path).parent_path().parent_path()).sample_file(step) == path;
}

/// A broken link counts as a file, so that it is reported when it is read.
fs::file_type type_behind_link(const fs::path& link) {
  try {
    const io::FileStatus status = io::status_of(link);
    return status.exists() ? status.type : fs::file_type::regular;
  } catch (const InputError&) {
    return fs::file_type::regular;
  }
}

/// A call for each file is slow on a cluster, so this asks only about folders, links and unknown suffixes.
class Listing {
 public:
  explicit Listing(const fs::path& root) : root_((root / "").string()) {
    // A link back up would otherwise bring in everything beside the root.
    for (auto above = io::real_path(root); above.has_relative_path();) {
      above = above.parent_path();
      is_first_visit(above);
    }
    // Real folders go first, so one that is also linked to keeps its own name.
    list("");
    while (!linked_folders_.empty()) list(linked_folders_.extract(linked_folders_.begin()).value());
  }

  RecordSorter pictures;
  std::int64_t picture_count = 0;
  std::set<std::string> shards;
  /// Of a.txt and a.TXT the first wins.
  std::set<std::string, std::greater<>> caption_spellings[kCaptionSuffixes.size()];
  SuffixCounts other_files;
  PassedOver unread;

 private:
  bool is_first_visit(const std::string& folder) {
    const io::FileStatus status = io::status_of(folder);
    return visited_.emplace(status.device, status.inode).second;
  }

  /// `prefix` is empty or ends with a slash.
  void list(const std::string& prefix) {
    if (!is_first_visit(root_ + prefix)) return;
    for (const std::string& folder : read_names(prefix)) list(folder);
  }

  /// Returns the folders among them.
  std::set<std::string> read_names(const std::string& prefix) {
    std::set<std::string> folders;
    const std::string folder = root_ + prefix;
    const bool has_previews = !prefix.empty() && holds_previews(fs::path(folder).parent_path());
    for (const auto& [name, own_type] : io::folder_entries(folder)) {
      if (is_hidden(name) || (has_previews && has_name_of_preview(folder + name))) continue;
      const bool linked = own_type == fs::file_type::symlink;
      const fs::file_type type = linked ? type_behind_link(folder + name) : own_type;
      if (type == fs::file_type::directory) (linked ? linked_folders_ : folders).insert(prefix + name + '/');
      if (type == fs::file_type::regular && !is_own_sheet(folder + name)) add_file(prefix + name);
    }
    return folders;
  }

  void add_file(const std::string& path) {
    using Role = PassedOver::Role;
    if (is_shard(path)) {
      shards.insert(root_ + path);
    } else if (has_picture_suffix(path) || (may_be_picture(path) && holds_picture(root_ + path))) {
      pictures.add({path, ""});
      ++picture_count;
      unread.add(stem_of(path), path, Role::kSample);
      return;
    }
    const std::string suffix = lower_suffix_of(path);
    ++other_files[suffix];
    const auto* kind = std::find(kCaptionSuffixes.begin(), kCaptionSuffixes.end(), suffix);
    if (kind != kCaptionSuffixes.end()) {
      caption_spellings[kind - kCaptionSuffixes.begin()].insert(path.substr(stem_of(path).size()));
      unread.add(stem_of(path), path, Role::kCaption);
    } else if (!is_shard(path)) {
      unread.add(stem_of(path), path, has_other_picture_suffix(path) ? Role::kPicture : Role::kUnknown);
    }
  }

  std::string root_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> visited_;
  std::set<std::string> linked_folders_;
};

class FolderReader final : public SampleReader {
 public:
  FolderReader(const Layout& layout, SourceOptions options)
      : root_(layout.root), caption_suffixes_(layout.names), options_(std::move(options)) {}

  std::string picture_bytes(const Entry& entry) const override {
    return io::read_small_file(root_ / entry.key, limits::kPictureFile.most);
  }

  std::vector<std::string> captions(const Entry& entry) const override {
    return caption_file(entry, options_.names_caption_field()).captions(options_);
  }

  bool was_misread(const Entry& entry) const override {
    const CaptionFile first = caption_file(entry, false);
    return first.was_misread(options_) ||
           (options_.names_caption_field() && first.captions(options_) != captions(entry));
  }

  Stamp stamp(const Entry& entry) const override {
    Stamp all = file_stamp(root_ / entry.key);
    if (options_.captions == Captions::kIgnored) return all;
    for (const std::string& suffix : caption_suffixes_) {
      const Stamp caption = file_stamp(root_ / (std::string(stem_of(entry.key)) + suffix));
      if (caption.value == 0) continue;
      all.value = rng::derive(all.value, caption.value);
      all.caption_bytes += caption.picture_bytes;
    }
    return all;
  }

 private:
  CaptionFile caption_file(const Entry& entry, bool json_only) const {
    for (const std::string& suffix : caption_suffixes_) {
      if (json_only && !is_json_name(suffix)) continue;
      const std::string name = std::string(stem_of(entry.key)) + suffix;
      const io::FileStatus status = io::link_status_of(root_ / name);
      if (!status.is_file() && !status.is_link()) continue;
      return {name, io::read_small_file(root_ / name, limits::kCaptionBytes.most)};
    }
    return {};
  }

  fs::path root_;
  std::vector<std::string> caption_suffixes_;
  SourceOptions options_;
};

std::string describe_files(const SuffixCounts& counts) {
  const bool has_table = counts.contains(".csv") || counts.contains(".tsv") || counts.contains(".jsonl") ||
                         counts.contains(".json");
  return "found " + describe(counts) +
         (has_table ? ". If a table holds the captions, set data.source to that file" : "");
}

}  // namespace

bool has_shards(const fs::path& folder) { return !Listing(folder).shards.empty(); }

Layout survey_folder(const fs::path& folder, const SourceOptions& options, RecordIndex& index,
                     RecordIndex& passed_over) {
  Listing listing(folder);
  listing.unread.visit([&](std::string_view name) { passed_over.add({name, kOtherFormat}); });
  const std::int64_t shards = std::ssize(listing.shards);
  if (shards > 0 && (shards >= listing.picture_count || !options.picture_member.empty())) {
    listing.pictures.visit_in_order([&](Record record) {
      passed_over.add({record.key, "beside the tar files, which were read instead"});
    });
    return {.kind = Layout::kShards, .names = {listing.shards.begin(), listing.shards.end()}};
  }
  if (listing.picture_count == 0) {
    throw InputError(folder.string() + " has no PNG, JPEG, WebP or BMP pictures and no .tar shards; " +
                     describe_files(listing.other_files));
  }
  listing.pictures.visit_in_order([&](Record record) { index.add(record); });
  index.finish();

  for (const std::string& shard : listing.shards) {
    passed_over.add({fs::path(shard).lexically_relative(folder).string(),
                     "a tar file beside the pictures; a pattern such as *.tar reads those instead"});
  }
  Layout layout{.kind = Layout::kFolder, .root = folder};
  for (const auto& spellings : listing.caption_spellings)
    layout.names.insert(layout.names.end(), spellings.begin(), spellings.end());
  const std::string example = name_in_utf8(index.at(0).key);
  layout.advice = "each needs a caption file beside it, such as " + std::string(stem_of(example)) +
                  ".txt for " + example + "; besides the pictures, " + describe_files(listing.other_files);
  return layout;
}

std::unique_ptr<SampleReader> folder_reader(const Layout& layout, const SourceOptions& options) {
  return std::make_unique<FolderReader>(layout, options);
}

}  // namespace dalle::data

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands/encode/audit.hpp"
#include "commands/encode/collector.hpp"
#include "io/fs/file.hpp"

namespace dalle::encoding {

/// The token file that is about to be replaced, if any.
struct Replaced {
  std::string files_beside;  ///< As in io::TokenFormat.
  /// For one that does not tell which pictures it was made from: it only gives way to the same rows.
  std::optional<io::RowsChecksum> needed_rows;
};

/// Turns a whole journal into the token file and the reports beside it, on rank 0. Until `finish`, earlier
/// files of those names are untouched.
class Publisher {
 public:
  Publisher(const OutputNames& names, const Encoder& encoder, Collector& collector);
  ~Publisher();

  /// False when no samples are left.
  bool copy_some();
  /// Also removes the journal, and prints the audit.
  void finish(const Replaced& replaced, Console& console);
  /// With the checksums of the pictures that were encoded.
  const io::MarkList& marks() const { return marks_; }

 private:
  void list_skipped(std::string_view text);
  void add_marks(const std::vector<Result>& batch);
  std::string put_in_place(const std::filesystem::path& report, const Replaced& replaced,
                           Console& console) const;

  OutputNames names_;
  const Encoder& encoder_;
  Collector& collector_;
  io::TokenFileWriter tokens_;
  io::File skipped_;
  int64_t skipped_bytes_ = 0;
  int64_t copied_ = 0;
  Audit audit_;
  io::MarkList marks_;
};

}  // namespace dalle::encoding

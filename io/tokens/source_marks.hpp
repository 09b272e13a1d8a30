#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/fs/spool.hpp"
#include "io/hdf5/hdf5.hpp"

/// What each sample of a source was when it was used, as a token file or a run stores it under /source.
namespace dalle::io {

struct SampleMark {
  std::string key;
  std::uint64_t stamp = 0;  ///< Of its files' sizes and times.
  std::int64_t bytes = 0;
  /// Checksums, or 0 for what was not read.
  std::uint64_t picture = 0;
  std::uint64_t captions = 0;
};

/// The marks of a source in its order, in little memory.
class MarkList {
 public:
  void add(const SampleMark& mark);
  std::int64_t size() const { return size_; }
  std::vector<SampleMark> read(std::int64_t first, std::int64_t count) const;

  /// Without stamps, so that copies of the same data give the same bytes.
  void write_into(hdf5::File& file) const { write(file, false); }
  /// With stamps, as a file of its own that takes its name only when it is whole.
  void save(const std::filesystem::path& path) const;

 private:
  void write(hdf5::File& file, bool with_stamps) const;

  Spool rows_;
  Spool keys_;
  std::int64_t size_ = 0;
  std::uint64_t contents_ = 0;
};

class StoredMarks {
 public:
  /// Nothing if there is no such file, or it has no marks. Damage is an InputError, here or when reading.
  static std::optional<StoredMarks> open(const std::filesystem::path& path);

  std::int64_t size() const { return rows_.rows(); }
  /// A checksum of all but the stamps.
  std::uint64_t contents() const { return contents_; }
  /// Fewer where the list ends.
  std::vector<SampleMark> read(std::int64_t first, std::int64_t count) const;

 private:
  explicit StoredMarks(hdf5::File file);

  hdf5::File file_;
  hdf5::Dataset rows_;
  hdf5::Dataset keys_;
  std::uint64_t contents_;
};

}  // namespace dalle::io

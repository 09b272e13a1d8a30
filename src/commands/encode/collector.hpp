#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "commands/encode/encoder.hpp"
#include "io/fs/journal.hpp"

namespace dalle::encoding {

/// Rank 0's record of the work so far: the recipe, and then each batch in order. HDF5 cannot survive being
/// killed, so the token file is written from this record once that is whole.
class Collector {
 public:
  /// Throws InputError if the journal holds work that was done by another recipe.
  Collector(const std::filesystem::path& journal, const Encoder& encoder, double max_bad_share);

  /// Takes over some more of an earlier job's batches. False at their end, or at one that is out of date.
  bool recover_some(Console& console);
  /// Throws InputError past the share of bad samples, or if the last batch leaves none that is good.
  void add(const std::string& batch);
  /// Makes all batches survive a crash of the machine.
  void sync();

  int64_t done() const { return done_; }
  int64_t kept() const { return kept_; }

  /// Reads the batches again, from the first. `next_batch` throws Error if one is missing.
  void rewind() { journal_.seek(first_batch_); }
  std::vector<Result> next_batch();
  void remove();

 private:
  void count(const std::vector<Result>& batch);
  void check(const data::BadSample& bad) const;

  io::Journal journal_;
  const Encoder& encoder_;
  double max_bad_share_;
  int64_t first_batch_ = 0;
  int64_t done_ = 0;
  int64_t kept_ = 0;
  int64_t unreadable_ = 0;
  std::chrono::steady_clock::time_point synced_ = std::chrono::steady_clock::now();
};

}  // namespace dalle::encoding

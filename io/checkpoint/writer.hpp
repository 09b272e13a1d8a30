#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"
#include "io/fs/file.hpp"

/// A save has three phases, each finished on all ranks before the next begins:
///  1. the first rank of each shard calls create_shard with the ranges of all ranks that share it;
///  2. every rank writes its values through a ShardWriter;
///  3. one rank calls write_checkpoint_index with everyone's records.
namespace dalle::io {

/// Consecutive elements of a flattened tensor. Plain bytes, so ranks can gather them.
struct FlatRange {
  std::int64_t tensor;
  std::int64_t first;
  std::int64_t count;
};

/// Creates a shard with room for `ranges`, which may come in any order and may be empty.
/// Ranges that touch become one dataset.
void create_shard(const std::filesystem::path& folder, int shard, std::span<const TensorInfo> tensors,
                  std::span<const FlatRange> ranges);

/// Fills one rank's part of a shard. Only the constructor uses HDF5.
class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& folder, int shard);

  /// Writes a range, or any piece of one, that create_shard was given.
  void write(std::int64_t tensor, std::int64_t first, std::span<const float> values);

  /// Syncs the file and returns what was written.
  std::vector<BlockRecord> finish();

 private:
  struct Dataset {
    FlatRange range;
    std::int64_t byte_offset;
  };

  int shard_;
  std::vector<Dataset> datasets_;
  File file_;
  std::vector<BlockRecord> records_;
};

/// Writes and syncs checkpoint.h5. The records, in any order, must cover each tensor exactly once.
/// Adds the attribute `format_version`.
void write_checkpoint_index(const std::filesystem::path& folder, const CheckpointContents& contents,
                            std::vector<BlockRecord> records);

}  // namespace dalle::io

#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"

/// The bytes of checkpoint.h5, for the checkpoint writer and reader.
namespace dalle::io {

struct CheckpointIndex {
  CheckpointContents contents;
  std::vector<BlockRecord> blocks;        ///< By tensor, then by first element.
  std::vector<std::int64_t> shard_bytes;  ///< 0 for a shard that holds no block.
};

/// The name of a dataset in a shard.
std::string shard_dataset_name(const TensorInfo& tensor, std::int64_t first);

/// Why the sorted `blocks` do not cover each tensor exactly once, or nothing when they do.
std::string tiling_fault(std::span<const TensorInfo> tensors, std::span<const BlockRecord> blocks);

void store_index(const std::filesystem::path& path, const CheckpointIndex& index);
CheckpointIndex load_index(const std::filesystem::path& path);

}  // namespace dalle::io

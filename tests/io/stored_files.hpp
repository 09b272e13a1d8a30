#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "io/checkpoint/writer.hpp"
#include "io/tokens/writer.hpp"

/// Checkpoints and token files with known contents, and ways to spoil them.
namespace dalle::test {

/// Differs between neighbouring elements and tensors, and is exact in fp32.
std::vector<float> tensor_values(std::int64_t tensor, std::int64_t first, std::int64_t count);

/// For each rank, its ranges when every tensor is split evenly.
std::vector<std::vector<io::FlatRange>> split_evenly(const std::vector<io::TensorInfo>& tensors, int ranks);

constexpr int kRanksOnANode = 4;

/// Plays every rank of a save up to the index, writing tensor_values.
std::vector<io::BlockRecord> write_shards(const std::filesystem::path& folder,
                                          const std::vector<io::TensorInfo>& tensors,
                                          const std::vector<std::vector<io::FlatRange>>& ranges_by_rank);

void save_checkpoint(const std::filesystem::path& folder, const io::CheckpointContents& contents, int ranks);

/// A 2 x 3 grid and 4 text ids, with a tokenizer and a VAE.
io::TokenFormat token_format();

/// Its image ids start with `row`. Caption c has the ids row + 1, c + 1 and 7.
io::EncodedSample token_sample(std::int32_t row, int captions = 1);

void write_token_file(const std::filesystem::path& path, const io::TokenFormat& format,
                      std::int32_t first_row, std::int32_t rows, int captions = 1);

/// Overwrites one value of an integer dataset, or a root attribute, as a user with h5py might.
void edit_value(const std::filesystem::path& path, const char* dataset, std::int64_t flat_index,
                std::int64_t value);
void edit_attribute(const std::filesystem::path& path, const char* name, std::int64_t value);

void flip_byte(const std::filesystem::path& path, std::int64_t offset);

/// Runs `action` while no file may grow past `bytes`, as on a full disk.
void with_file_size_limit(std::int64_t bytes, const std::function<void()>& action);

}  // namespace dalle::test

#include "io/checkpoint/writer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "io/checkpoint/index.hpp"
#include "io/fs/checksum.hpp"
#include "io/fs/file_system.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle::io {
namespace fs = std::filesystem;
namespace {

/// Tells the ranks that share a shard where its datasets lie: tensor, first element, count, byte offset.
constexpr const char* kLayout = "index/layout";
constexpr std::int64_t kLayoutColumns = 4;

constexpr auto kInTensorOrder = [](const auto& a, const auto& b) {
  return std::pair(a.tensor, a.first) < std::pair(b.tensor, b.first);
};

std::string describe(const FlatRange& range) {
  return std::to_string(range.count) + " elements from " + std::to_string(range.first) +
         " of tensor number " + std::to_string(range.tensor);
}

std::vector<FlatRange> merged(std::span<const TensorInfo> tensors, std::span<const FlatRange> ranges) {
  std::vector<FlatRange> sorted(ranges.begin(), ranges.end());
  std::erase_if(sorted, [](const FlatRange& range) { return range.count == 0; });
  std::sort(sorted.begin(), sorted.end(), kInTensorOrder);
  std::vector<FlatRange> runs;
  for (const FlatRange& range : sorted) {
    if (range.tensor < 0 || range.tensor >= std::ssize(tensors) || range.first < 0 || range.count < 0 ||
        range.first + range.count > tensors[range.tensor].elements()) {
      throw Error("cannot save " + describe(range) + ": there are no such elements");
    }
    if (!runs.empty() && runs.back().tensor == range.tensor &&
        range.first <= runs.back().first + runs.back().count) {
      runs.back().count = std::max(runs.back().count, range.first + range.count - runs.back().first);
    } else {
      runs.push_back(range);
    }
  }
  return runs;
}

}  // namespace

void create_shard(const fs::path& folder, int shard, std::span<const TensorInfo> tensors,
                  std::span<const FlatRange> ranges) {
  const std::vector<FlatRange> runs = merged(tensors, ranges);
  hdf5::File file = hdf5::File::create(shard_path(folder, shard));
  std::vector<std::int64_t> layout;
  for (const FlatRange& run : runs) {
    const std::string name = shard_dataset_name(tensors[run.tensor], run.first);
    const std::int64_t offset = file.create_contiguous(name, hdf5::Type::kFloat32, {run.count}).byte_offset();
    layout.insert(layout.end(), {run.tensor, run.first, run.count, offset});
  }
  file.write_integers(kLayout, {std::ssize(runs), kLayoutColumns}, layout);
  file.close();
}

ShardWriter::ShardWriter(const fs::path& folder, int shard)
    : shard_(shard), file_(shard_path(folder, shard), File::Mode::kUpdate) {
  const hdf5::File file = hdf5::File::open(file_.path());
  const hdf5::Dataset table = file.dataset(kLayout);
  const std::vector<std::int64_t> layout = table.read_integers(0, table.rows());
  for (std::size_t at = 0; at + kLayoutColumns <= layout.size(); at += kLayoutColumns) {
    datasets_.push_back({{layout[at], layout[at + 1], layout[at + 2]}, layout[at + 3]});
  }
}

void ShardWriter::write(std::int64_t tensor, std::int64_t first, std::span<const float> values) {
  if (values.empty()) return;
  const FlatRange wanted{tensor, first, std::ssize(values)};
  const auto after = std::partition_point(datasets_.begin(), datasets_.end(), [&](const Dataset& dataset) {
    return !kInTensorOrder(wanted, dataset.range);
  });
  const Dataset* dataset = after == datasets_.begin() ? nullptr : &after[-1];
  if (dataset == nullptr || dataset->range.tensor != tensor ||
      first + wanted.count > dataset->range.first + dataset->range.count) {
    throw Error(file_.path().string() + " has no room for " + describe(wanted));
  }
  for (std::int64_t done = 0; done < wanted.count; done += kBlockElements) {
    const std::int64_t count = std::min(kBlockElements, wanted.count - done);
    const auto bytes = std::as_bytes(values.subspan(done, count));
    const std::int64_t offset =
        dataset->byte_offset + (first + done - dataset->range.first) * std::int64_t{sizeof(float)};
    records_.push_back({tensor, first + done, count, shard_, dataset->range.first, offset, checksum(bytes)});
    file_.write_at(offset, bytes);
  }
}

std::vector<BlockRecord> ShardWriter::finish() {
  file_.sync();
  return std::exchange(records_, {});
}

void write_checkpoint_index(const fs::path& folder, const CheckpointContents& contents,
                            std::vector<BlockRecord> records) {
  const fs::path path = folder / kCheckpointIndexName;
  std::sort(records.begin(), records.end(), kInTensorOrder);
  if (const std::string fault = tiling_fault(contents.tensors, records); !fault.empty()) {
    throw Error("cannot write " + path.string() + ": " + fault);
  }
  std::vector<std::int64_t> shard_bytes;
  for (const BlockRecord& block : records) {
    if (block.shard >= std::ssize(shard_bytes)) shard_bytes.resize(block.shard + 1);
    if (shard_bytes[block.shard] > 0) continue;
    const fs::path shard = shard_path(folder, block.shard);
    const FileStatus status = status_of(shard);
    if (!status.exists())
      throw Error("cannot find " + shard.string() + "; all ranks must share the output folder");
    shard_bytes[block.shard] = status.size;
  }
  store_index(path, {contents, std::move(records), std::move(shard_bytes)});
}

}  // namespace dalle::io

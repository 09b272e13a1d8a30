#include "stored_files.hpp"

#include <sys/resource.h>

#include <csignal>
#include <list>
#include <map>

#include "io/hdf5/library.hpp"

// HDF5 leaks its own buffers when a write fails, as the tests of a full disk make it.
extern "C" const char* __lsan_default_suppressions() { return "leak:libhdf5"; }

namespace dalle::test {
namespace fs = std::filesystem;

std::vector<float> tensor_values(std::int64_t tensor, std::int64_t first, std::int64_t count) {
  std::vector<float> values(count);
  for (std::int64_t at = 0; at < count; ++at)
    values[at] = static_cast<float>((tensor * 10007 + first + at) % 9999991);
  return values;
}

std::vector<std::vector<io::FlatRange>> split_evenly(const std::vector<io::TensorInfo>& tensors, int ranks) {
  std::vector<std::vector<io::FlatRange>> ranges(ranks);
  for (std::int64_t tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    const auto start = [&](int rank) { return tensors[tensor].elements() * rank / ranks; };
    for (int rank = 0; rank < ranks; ++rank)
      ranges[rank].push_back({tensor, start(rank), start(rank + 1) - start(rank)});
  }
  return ranges;
}

std::vector<io::BlockRecord> write_shards(const fs::path& folder, const std::vector<io::TensorInfo>& tensors,
                                          const std::vector<std::vector<io::FlatRange>>& ranges_by_rank) {
  const int ranks = static_cast<int>(ranges_by_rank.size());
  std::vector<std::string> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = std::to_string(rank / kRanksOnANode);
  const std::vector<int> shards = io::assign_shards(nodes);
  std::map<int, std::vector<io::FlatRange>> by_shard;
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<io::FlatRange>& shared = by_shard[shards[rank]];
    shared.insert(shared.end(), ranges_by_rank[rank].begin(), ranges_by_rank[rank].end());
  }
  io::create_folder(folder);
  for (const auto& [shard, ranges] : by_shard) io::create_shard(folder, shard, tensors, ranges);

  std::vector<io::BlockRecord> records;
  std::list<io::ShardWriter> writers;  // Those of one shard finish together, which saves most of the syncing.
  for (int rank = ranks - 1; rank >= 0; --rank) {
    io::ShardWriter& writer = writers.emplace_back(folder, shards[rank]);
    for (const auto& [tensor, first, count] : ranges_by_rank[rank])
      writer.write(tensor, first, tensor_values(tensor, first, count));
    if (rank > 0 && shards[rank - 1] == shards[rank]) continue;
    for (; !writers.empty(); writers.pop_front()) {
      for (const io::BlockRecord& record : writers.front().finish()) records.push_back(record);
    }
  }
  return records;
}

void save_checkpoint(const fs::path& folder, const io::CheckpointContents& contents, int ranks) {
  io::write_checkpoint_index(folder, contents,
                             write_shards(folder, contents.tensors, split_evenly(contents.tensors, ranks)));
}

io::TokenFormat token_format() {
  return {.grid_rows = 2,
          .grid_columns = 3,
          .text_length = 4,
          .num_image_tokens = 5000,
          .num_text_tokens = 6000,
          .text_tokenizer = "#merges\nt h\n",
          .vae_fingerprint = "00c0ffee00c0ffee",
          .vae_path = "runs/vae"};
}

io::EncodedSample token_sample(std::int32_t row, int captions) {
  io::EncodedSample sample{"gulls/" + std::to_string(row) + ".jpg", {row, 1, 2, 3, 4, 5}};
  for (int caption = 0; caption < captions; ++caption) {
    sample.captions.push_back({"möwe " + std::to_string(caption), {row + 1, caption + 1, 7}});
  }
  return sample;
}

void write_token_file(const fs::path& path, const io::TokenFormat& format, std::int32_t first_row,
                      std::int32_t rows, int captions) {
  std::vector<io::EncodedSample> samples;
  samples.reserve(rows);
  for (std::int32_t row = first_row; row < first_row + rows; ++row)
    samples.push_back(token_sample(row, captions));
  io::TokenFileWriter writer(path, format);
  writer.append(samples);
  writer.finish();
}

void edit_value(const fs::path& path, const char* dataset, std::int64_t flat_index, std::int64_t value) {
  const io::hdf5::Place place{path, true};
  const io::hdf5::Handle file = place.own(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  const io::hdf5::Handle opened = place.own(H5Dopen2(file, dataset, H5P_DEFAULT));
  std::vector<std::int64_t> values(H5Sget_simple_extent_npoints(place.own(H5Dget_space(opened))));
  place.check(H5Dread(opened, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  values.at(flat_index) = value;
  place.check(H5Dwrite(opened, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
}

void edit_attribute(const fs::path& path, const char* name, std::int64_t value) {
  const io::hdf5::Place place{path, true};
  const io::hdf5::Handle file = place.own(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  place.check(H5Awrite(place.own(H5Aopen(file, name, H5P_DEFAULT)), H5T_NATIVE_INT64, &value));
}

void flip_byte(const fs::path& path, std::int64_t offset) {
  const io::File file(path, io::File::Mode::kUpdate);
  std::byte byte{};
  file.read_at(offset, {&byte, 1});
  byte = ~byte;
  file.write_at(offset, {&byte, 1});
}

void with_file_size_limit(std::int64_t bytes, const std::function<void()>& action) {
  struct Restore {
    rlimit limit{};
    void (*handler)(int) = std::signal(SIGXFSZ, SIG_IGN);
    ~Restore() {
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, handler);
    }
  } original;
  getrlimit(RLIMIT_FSIZE, &original.limit);
  const rlimit lowered{static_cast<rlim_t>(bytes), original.limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &lowered);
  action();
}

}  // namespace dalle::test

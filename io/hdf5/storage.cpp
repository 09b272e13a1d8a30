#include "io/hdf5/storage.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "io/fs/file_system.hpp"

namespace dalle::io::hdf5 {
namespace {

constexpr std::int64_t kAllChunks = std::numeric_limits<std::int64_t>::max();

}  // namespace

Storage::Storage(hid_t dataset, Place place) : dataset_(dataset), place_(std::move(place)) {
  const Handle properties = place_.own(H5Dget_create_plist(dataset_));
  const H5D_layout_t layout = H5Pget_layout(properties);
  if (layout == H5D_CONTIGUOUS) check_contiguous();
  if (layout == H5D_VIRTUAL) sources_.emplace(dataset_, place_);
  if (layout == H5D_CHUNKED) {
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    const std::int64_t rank = place_.check(H5Pget_chunk(properties, H5S_MAX_RANK, sizes.data()));
    chunk_.assign(sizes.begin(), sizes.begin() + rank);
  }
}

/// The values may also lie in plain files of their own, past whose ends HDF5 reads zeros.
void Storage::check_contiguous() const {
  const Handle properties = place_.own(H5Dget_create_plist(dataset_));
  const std::int64_t files = place_.check(H5Pget_external_count(properties));
  hsize_t left = H5Dget_storage_size(dataset_);
  if (files == 0 && left == 0) throw InputError(place_.name + " was created, but never written");
  for (unsigned number = 0; number < files && left > 0; ++number) {
    std::array<char, PATH_MAX> name{};
    off_t offset = 0;
    hsize_t bytes = 0;
    place_.check(H5Pget_external(properties, number, name.size() - 1, name.data(), &offset, &bytes));
    const Handle access = place_.own(H5Dget_access_plist(dataset_));
    const std::filesystem::path folder = read_name(
        place_, [&](char* text, std::size_t size) { return H5Pget_efile_prefix(access, text, size); });
    const std::filesystem::path path = folder / name.data();
    bytes = std::min(bytes, left);
    left -= bytes;
    if (std::cmp_less(status_of(path).size - offset, bytes))
      throw InputError(place_.name + " is stored in " + path.string() + ", which is missing or cut short");
  }
}

bool Storage::has_chunk(const Shape& start) const {
  const std::vector<hsize_t> offset = extents(start);
  hsize_t bytes = 0;
  try {
    place_.check(H5Dget_chunk_storage_size(dataset_, offset.data(), &bytes));
  } catch (const InputError& error) {
    // HDF5 tells this from damage only in words.
    if (!std::string_view(error.what()).ends_with("not allocated")) throw;
  }
  return bytes > 0;
}

void Storage::check_chunks(hid_t selection, std::int64_t most_chunks) const {
  auto [first, last] = bounds_of(place_, selection);
  double chunks = 1;
  for (std::size_t axis = 0; axis < chunk_.size(); ++axis) {
    const std::int64_t from = first[axis] / chunk_[axis];
    const std::int64_t to = last[axis] / chunk_[axis];
    chunks *= static_cast<double>(to - from + 1);
    first[axis] = from * chunk_[axis];
    last[axis] = to * chunk_[axis];
  }
  Shape start = chunks > static_cast<double>(most_chunks) ? last : first;
  while (has_chunk(start)) {
    if (start == last) return;
    std::size_t axis = start.size() - 1;
    for (; start[axis] == last[axis]; --axis) start[axis] = first[axis];
    start[axis] += chunk_[axis];
  }
  throw InputError(place_.name + " row " + std::to_string(start.front()) +
                   " was never written: there is no chunk at " + describe(start));
}

Storage::Walk Storage::deeper(Walk walk) const {
  limits::kVirtualDepth.check_so_far(place_.name + " is its own source, or", ++walk.depth);
  limits::kVirtualSources.check_so_far("the whole", ++walk.sources);
  return walk;
}

void Storage::check(hid_t selection, std::int64_t most_chunks) {
  std::int64_t sources = 0;
  check_part(selection, most_chunks, {0, sources});
}

void Storage::check_part(hid_t selection, std::int64_t most_chunks, Walk walk) {
  if (!chunk_.empty()) check_chunks(selection, most_chunks);
  if (!sources_) return;
  sources_->visit(selection, selection, [&](const Dataset& source, hid_t part, hid_t) {
    source.storage().check_part(part, most_chunks / sources_->count(), deeper(walk));
  });
}

void Storage::read_part(hid_t selection, hid_t memory, std::int64_t* values, const Place& rows, Walk walk) {
  if (sources_) {
    return sources_->visit(selection, memory, [&](const Dataset& source, hid_t part, hid_t memory_part) {
      source.storage().read_part(part, memory_part, values, Place{source.name()}, deeper(walk));
    });
  }
  if (!chunk_.empty()) check_chunks(selection, kAllChunks);
  rows.check(H5Dread(dataset_, H5T_NATIVE_INT64, memory, selection, H5P_DEFAULT, values));
}

void Storage::read(hid_t selection, hid_t memory, std::span<std::int64_t> values, const Place& rows) {
  // Sources that overlap can add up to the whole and still leave a gap.
  constexpr std::int64_t kUnread = std::numeric_limits<std::int64_t>::min();
  if (sources_) std::ranges::fill(values, kUnread);
  std::int64_t sources = 0;
  read_part(selection, memory, values.data(), rows, {0, sources});
  if (sources_ && std::ranges::find(values, kUnread) != values.end())
    throw InputError(rows.name + ": the dataset is virtual, and no source fills all of that");
}

}  // namespace dalle::io::hdf5

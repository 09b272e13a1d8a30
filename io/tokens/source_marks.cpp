#include "io/tokens/source_marks.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "io/fs/file.hpp"
#include "io/fs/file_system.hpp"

namespace dalle::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRows = "source/marks";
constexpr const char* kKeys = "source/keys";
constexpr const char* kContents = "source_checksum";

enum Column { kKeyStart, kKeyBytes, kStamp, kBytes, kPicture, kCaptions, kColumns };
constexpr std::int64_t kRowBytes = kColumns * sizeof(std::int64_t);
constexpr std::int64_t kAtOnce = 1 << 14;
constexpr std::int64_t kMaxKeyBytes = 4 << 20;

std::vector<std::int64_t> read_rows(const Spool& spool, std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> rows(count * kColumns);
  if (count > 0)
    std::memcpy(rows.data(), spool.read(first * kRowBytes, count * kRowBytes).data(), count * kRowBytes);
  return rows;
}

std::vector<SampleMark> marks_of(std::span<const std::int64_t> rows,
                                 const std::function<std::string(std::int64_t, std::int64_t)>& read_keys) {
  std::vector<SampleMark> marks;
  if (rows.empty()) return marks;
  const std::int64_t start = rows[kKeyStart];
  const std::span<const std::int64_t> last = rows.last(kColumns);
  const std::string keys = read_keys(start, last[kKeyStart] + last[kKeyBytes] - start);
  for (; !rows.empty(); rows = rows.subspan(kColumns)) {
    marks.push_back({keys.substr(rows[kKeyStart] - start, rows[kKeyBytes]),
                     static_cast<std::uint64_t>(rows[kStamp]), rows[kBytes],
                     static_cast<std::uint64_t>(rows[kPicture]),
                     static_cast<std::uint64_t>(rows[kCaptions])});
  }
  return marks;
}

}  // namespace

void MarkList::add(const SampleMark& mark) {
  const std::array<std::int64_t, kColumns> row{keys_.size(),
                                               std::ssize(mark.key),
                                               static_cast<std::int64_t>(mark.stamp),
                                               mark.bytes,
                                               static_cast<std::int64_t>(mark.picture),
                                               static_cast<std::int64_t>(mark.captions)};
  rows_.append({reinterpret_cast<const char*>(row.data()), sizeof(row)});
  keys_.append(mark.key);
  contents_ = rng::derive(rng::derive(rng::derive(contents_, mark.key), mark.picture), mark.captions);
  ++size_;
}

std::vector<SampleMark> MarkList::read(std::int64_t first, std::int64_t count) const {
  return marks_of(read_rows(rows_, first, count),
                  [&](std::int64_t start, std::int64_t bytes) { return keys_.read(start, bytes); });
}

void MarkList::write(hdf5::File& file, bool with_stamps) const {
  file.add_attribute(kContents, static_cast<std::int64_t>(contents_));
  hdf5::Dataset table = file.create_growing(kRows, hdf5::Type::kInt64, {kColumns});
  for (std::int64_t first = 0; first < size_; first += kAtOnce) {
    std::vector<std::int64_t> rows = read_rows(rows_, first, std::min(kAtOnce, size_ - first));
    for (std::size_t at = kStamp; !with_stamps && at < rows.size(); at += kColumns) rows[at] = 0;
    table.append(rows);
  }
  // In rows of several bytes, since a chunk holds a bounded number of rows.
  constexpr std::int64_t kKeyRow = 64;
  hdf5::Dataset keys = file.create_growing(kKeys, hdf5::Type::kUint8, {kKeyRow});
  for (std::int64_t first = 0; first < keys_.size(); first += kAtOnce * kKeyRow) {
    const std::string bytes = keys_.read(first, std::min(kAtOnce * kKeyRow, keys_.size() - first));
    std::vector<std::int64_t> values((bytes.size() + kKeyRow - 1) / kKeyRow * kKeyRow);
    std::ranges::transform(bytes, values.begin(), [](unsigned char byte) { return byte; });
    keys.append(values);
  }
}

void MarkList::save(const fs::path& path) const {
  const fs::path writing = path.string() + ".writing";
  hdf5::File file = hdf5::File::create(writing);
  write(file, true);
  file.close();
  rename_durably(writing, path);
}

std::optional<StoredMarks> StoredMarks::open(const fs::path& path) {
  if (!is_file(path)) return std::nullopt;
  hdf5::File file = hdf5::File::open(path);
  if (!file.has(kRows)) return std::nullopt;
  return StoredMarks(std::move(file));
}

StoredMarks::StoredMarks(hdf5::File file)
    : file_(std::move(file)),
      rows_(file_.dataset(kRows)),
      keys_(file_.dataset(kKeys)),
      contents_(file_.integer_attribute(kContents).value_or(0)) {
  if (rows_.row_length() != kColumns || keys_.row_length() < 1 || keys_.row_length() > kMaxKeyBytes)
    throw InputError(rows_.name() + " is damaged");
}

std::vector<SampleMark> StoredMarks::read(std::int64_t first, std::int64_t count) const {
  count = std::min(count, size() - first);
  if (count <= 0) return {};
  const std::vector<std::int64_t> rows = rows_.read_integers(first, count);
  const std::int64_t width = keys_.row_length();
  std::int64_t end = rows[kKeyStart];
  for (std::size_t at = 0; at < rows.size(); at += kColumns) {
    const std::int64_t bytes = rows[at + kKeyBytes];
    if (end < 0 || rows[at + kKeyStart] != end || bytes < 0 || bytes > kMaxKeyBytes ||
        bytes > keys_.rows() * width - end)
      throw InputError(rows_.name() + " is damaged");
    end += bytes;
  }
  return marks_of(rows, [&](std::int64_t start, std::int64_t bytes) {
    const std::vector<std::int64_t> values =
        keys_.read_integers(start / width, (start + bytes + width - 1) / width - start / width);
    return std::string(values.begin() + start % width, values.begin() + start % width + bytes);
  });
}

}  // namespace dalle::io

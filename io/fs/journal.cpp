#include "io/fs/journal.hpp"

#include <span>

#include "base/error.hpp"
#include "io/fs/checksum.hpp"
#include "io/fs/file_system.hpp"

namespace dalle::io {
namespace {

namespace fs = std::filesystem;

struct Header {
  std::int64_t length = 0;
  std::uint64_t record_checksum = 0;
  /// Of the two above, so that a damaged length is never believed.
  std::uint64_t own_checksum = 0;

  std::uint64_t expected_checksum() const {
    return checksum(std::as_bytes(std::span(this, 1)).first(sizeof(length) + sizeof(record_checksum)));
  }
};
constexpr auto kHeaderBytes = static_cast<std::int64_t>(sizeof(Header));

fs::path created(const fs::path& path) {
  if (!path_exists(path)) File(path, File::Mode::kCreate).sync();
  return path;
}

}  // namespace

Journal::Journal(const fs::path& path) : file_(created(path), File::Mode::kUpdate), size_(file_.size()) {}

std::optional<std::string> Journal::next() {
  const std::int64_t start = cursor_ + kHeaderBytes;
  if (start > size_) return std::nullopt;
  Header header;
  file_.read_at(cursor_, std::as_writable_bytes(std::span(&header, 1)));
  if (header.own_checksum != header.expected_checksum() || header.length < 0 || header.length > size_ - start)
    return std::nullopt;
  std::string record(header.length, '\0');
  file_.read_at(start, std::as_writable_bytes(std::span(record)));
  if (checksum(std::as_bytes(std::span(record))) != header.record_checksum) return std::nullopt;
  cursor_ = start + header.length;
  return record;
}

void Journal::append(std::string_view record) {
  if (cursor_ < size_) {
    std::error_code error;
    fs::resize_file(path(), cursor_, error);
    if (error) throw Error("cannot shorten " + path().string() + ": " + error.message());
    sync();
  }
  Header header{std::ssize(record), checksum(std::as_bytes(std::span(record)))};
  header.own_checksum = header.expected_checksum();
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  bytes += record;
  file_.write_at(cursor_, std::as_bytes(std::span(bytes)));
  cursor_ += std::ssize(bytes);
  size_ = cursor_;
}

}  // namespace dalle::io

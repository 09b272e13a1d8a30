#include "io/fs/spool.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"

namespace dalle::io {
namespace {

std::unique_ptr<File> nameless_file() {
  const char* folder = std::getenv("TMPDIR");
  std::string path =
      std::string(folder == nullptr || *folder == '\0' ? "/tmp" : folder) + "/dalle_hpc.XXXXXX";
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0) throw Error(with_errno("cannot write " + path));
  ::close(descriptor);
  auto file = std::make_unique<File>(path, File::Mode::kUpdate);
  ::unlink(path.c_str());
  return file;
}

}  // namespace

void Spool::append(std::string_view bytes) {
  tail_ += bytes;
  if (std::ssize(tail_) < kMemoryBytes) return;
  try {
    if (!file_) file_ = nameless_file();
    file_->write_at(written_, std::as_bytes(std::span(tail_)));
  } catch (const Error& error) {
    throw Error(error.what() +
                std::string("; set TMPDIR to a folder with room for the index of the samples"));
  }
  written_ += std::ssize(tail_);
  tail_.clear();
}

std::string Spool::read(std::int64_t offset, std::int64_t count) const {
  std::string bytes(std::clamp<std::int64_t>(written_ - offset, 0, count), '\0');
  if (!bytes.empty()) file_->read_at(offset, std::as_writable_bytes(std::span(bytes)));
  if (offset + count > written_)
    bytes.append(tail_, std::max<std::int64_t>(offset - written_, 0), count - std::ssize(bytes));
  return bytes;
}

}  // namespace dalle::io

#include "io/fs/tar_index.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <utility>

#include "base/error.hpp"

namespace dalle::io {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::int64_t kBlockBytes = 512;
/// A header with its extension, or a caption with the header after it.
constexpr std::int64_t kReadBytes = 4096;
constexpr std::int64_t kMaxPaddingBytes = std::int64_t{16} << 20;

constexpr std::pair<std::string_view, std::string_view> kCompressions[] = {
    {"\x1F\x8B", "gzip"}, {"BZh91AY", "bzip2"}, {"\xFD\x37zXZ\0"sv, "xz"}, {"\x28\xB5\x2F\xFD", "zstd"}};

/// libarchive's view of the file. It skips over the members' bytes without reading them.
struct Cursor {
  const File& file;
  std::int64_t size = file.size();
  std::int64_t offset = 0;
  std::string bytes;
  std::exception_ptr failure;  // It cannot pass through libarchive.

  static la_ssize_t read(archive*, void* self, const void** out) {
    Cursor& cursor = *static_cast<Cursor*>(self);
    try {
      cursor.bytes.resize(std::clamp<std::int64_t>(cursor.size - cursor.offset, 0, kReadBytes));
      cursor.file.read_at(cursor.offset, std::as_writable_bytes(std::span(cursor.bytes)));
    } catch (const Error&) {
      cursor.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
    cursor.offset += std::ssize(cursor.bytes);
    *out = cursor.bytes.data();
    return std::ssize(cursor.bytes);
  }

  static la_int64_t skip(archive*, void* self, la_int64_t count) {
    static_cast<Cursor*>(self)->offset += count;
    return count;
  }
};

std::string plain_name(const fs::path& name) { return name.relative_path().lexically_normal(); }

/// Empty unless the entry is a link.
std::string link_target(archive_entry* entry, const std::string& name) {
  if (const char* target = archive_entry_hardlink(entry)) return plain_name(target);
  const char* target = archive_entry_symlink(entry);
  return target == nullptr ? "" : (fs::path(name).parent_path() / target).lexically_normal().string();
}

void resolve_links(std::vector<TarMember>& members, const std::map<std::size_t, std::string>& targets) {
  if (targets.empty()) return;
  std::map<std::string_view, const TarMember*> by_name;
  for (const TarMember& member : members) by_name.emplace(member.name, &member);
  for (const auto& [link, target] : targets) {
    const auto found = by_name.find(target);
    if (found == by_name.end()) continue;
    members[link].offset = found->second->offset;
    members[link].size = found->second->size;
    members[link].flaw = found->second->flaw;
  }
}

}  // namespace

std::string_view compression_of(std::string_view head) {
  for (const auto& [start, name] : kCompressions) {
    if (head.starts_with(start)) return name;
  }
  return {};
}

std::vector<TarMember> index_tar(const File& file) {
  const std::string path = file.path();
  if (const std::string_view packer = compression_of(read_up_to(file, 0, kBlockBytes)); !packer.empty()) {
    throw InputError(path + " is compressed with " + std::string(packer) +
                     ", but samples are read in place; decompress it to a plain .tar file");
  }
  Cursor cursor{file};
  const auto cut_short = [&] {
    return InputError(path + " is cut short at " + std::to_string(cursor.size) +
                      " bytes; copy or write it again");
  };
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(reader.get());
  int status = archive_read_open2(reader.get(), &cursor, nullptr, Cursor::read, Cursor::skip, nullptr);

  std::vector<TarMember> members;
  std::map<std::size_t, std::string> targets;
  std::int64_t end = 0;
  // A warning means that a name is not in the locale's character set. Its bytes are kept.
  const auto fine = [&] { return status == ARCHIVE_OK || status == ARCHIVE_WARN; };
  for (archive_entry* entry = nullptr; fine();) {
    status = archive_read_next_header(reader.get(), &entry);
    if (!fine()) break;
    const char* name = archive_entry_pathname(entry);
    TarMember member{plain_name(name == nullptr ? "" : name), archive_filter_bytes(reader.get(), 0),
                     archive_entry_size(entry)};
    if (archive_entry_sparse_count(entry) > 0) {
      throw InputError(path + " holds " + member.name + " as a sparse file; pack it without --sparse");
    }
    if (member.size > cursor.size - member.offset) throw cut_short();
    end = member.offset + (member.size + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
    if (std::string target = link_target(entry, member.name); !target.empty()) {
      member.flaw = "is a link to " + target + ", which the shard does not hold";
      targets.emplace(members.size(), std::move(target));
    } else if (archive_entry_filetype(entry) != AE_IFREG) {
      continue;
    }
    members.push_back(std::move(member));
  }
  if (cursor.failure) std::rethrow_exception(cursor.failure);
  // A whole file ends in zeros. Without them, it may have been cut between two members.
  if (cursor.size < end + kBlockBytes || (status != ARCHIVE_EOF && cursor.size % kBlockBytes != 0 && end > 0))
    throw cut_short();
  if (status != ARCHIVE_EOF) {
    const char* reason = archive_error_string(reader.get());
    throw InputError(path +
                     (end == 0 ? " is not a tar file" : " is damaged after byte " + std::to_string(end)) +
                     (reason == nullptr ? "" : " (" + std::string(reason) + ")"));
  }
  // Zeros with more behind them are a hole left by a download, or the seam of two joined files.
  const std::string rest = read_up_to(file, end, kMaxPaddingBytes);
  if (rest.find_first_not_of('\0') != std::string::npos || end + std::ssize(rest) < cursor.size) {
    throw InputError(path + " goes on after its end mark at byte " + std::to_string(end) +
                     ": it is damaged, or several tar files were joined");
  }
  resolve_links(members, targets);
  return members;
}

}  // namespace dalle::io

#include "io/fs/file_system.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <string_view>
#include <system_error>
#include <thread>

namespace dalle::io {
namespace fs = std::filesystem;
namespace {

constexpr std::array kPausesInMilliseconds{10, 100, 1000};

bool means_absent(int code) { return code == ENOENT || code == ENOTDIR; }

fs::file_type type_of(mode_t mode) {
  if (S_ISREG(mode)) return fs::file_type::regular;
  if (S_ISDIR(mode)) return fs::file_type::directory;
  return S_ISLNK(mode) ? fs::file_type::symlink : fs::file_type::unknown;
}

/// Wraps around for the dates beyond 2262 that some archives hold.
std::int64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileStatus look_up(const fs::path& path, int (*call)(const char*, struct stat*)) {
  struct stat found{};
  if (retrying([&] { return call(path.c_str(), &found); }) < 0) {
    // Callers ask about prompts and cells too, and no file can have a name that is too long.
    if (means_absent(errno) || errno == ENAMETOOLONG) return {};
    throw_read_error("cannot look up " + path.string());
  }
  return {.type = type_of(found.st_mode),
          .size = found.st_size,
          .modified = nanoseconds_of(found.st_mtim),
          .changed = nanoseconds_of(found.st_ctim),
          .device = found.st_dev,
          .inode = found.st_ino};
}

fs::path follow(const fs::path& path, fs::path (*call)(const fs::path&, std::error_code&)) {
  fs::path result;
  const auto attempt = [&] {
    std::error_code error;
    result = call(path, error);
    errno = error.value();
    return error ? -1 : 0;
  };
  if (retrying(attempt) < 0) throw_read_error("cannot look up " + path.string());
  return result;
}

/// Returns errno. A listing that breaks off cannot be continued, so each attempt starts again.
int read_entries(const fs::path& folder, std::vector<FolderEntry>& entries) {
  entries.clear();
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  if (!stream) return errno;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) return errno;
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    entries.push_back({std::string(name), entry->d_type == DT_UNKNOWN ? link_status_of(folder / name).type
                                                                      : type_of(DTTOIF(entry->d_type))});
  }
}

}  // namespace

FileStatus status_of(const fs::path& path) { return look_up(path, ::stat); }

FileStatus link_status_of(const fs::path& path) { return look_up(path, ::lstat); }

fs::path real_path(const fs::path& path) {
  return follow(path, [](const fs::path& from, std::error_code& error) {
    return fs::weakly_canonical(fs::absolute(from.empty() ? "." : from), error);
  });
}

fs::path link_target(const fs::path& path) {
  if (!is_link(path)) return {};
  return follow(path,
                [](const fs::path& link, std::error_code& error) { return fs::read_symlink(link, error); });
}

std::vector<FolderEntry> folder_entries(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  const auto attempt = [&] {
    errno = read_entries(folder.empty() ? "." : folder, entries);
    return errno == 0 ? 0 : -1;
  };
  if (retrying(attempt) == 0) return entries;
  if (means_absent(errno)) return {};
  throw_read_error("cannot list " + folder.string());
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const FolderEntry& entry : folder_entries(folder)) paths.push_back(folder / entry.name);
  std::ranges::sort(paths);
  return paths;
}

// File systems add errors of their own, such as Lustre's ESHUTDOWN, so it is the others that are listed.
bool may_pass(int code) {
  constexpr std::array kLasting{ENOENT, ENOTDIR, ELOOP,  ENAMETOOLONG, EISDIR, EEXIST, EINVAL, EOVERFLOW,
                                ESPIPE, ENXIO,   ENOSPC, EDQUOT,       EFBIG,  EROFS,  0};
  return std::ranges::find(kLasting, code) == kLasting.end();
}

std::int64_t retrying(const std::function<std::int64_t()>& call) {
  for (auto pause = kPausesInMilliseconds.begin();;) {
    const std::int64_t result = call();
    if (result < 0 && errno == EINTR) continue;
    if (result >= 0 || !may_pass(errno) || pause == kPausesInMilliseconds.end()) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(*pause++));
  }
}

void throw_read_error(const std::string& action) {
  if (may_pass(errno)) throw FileSystemError(with_errno(action));
  throw InputError(with_errno(action));
}

void throw_write_error(const std::string& action) {
  if (may_pass(errno) && errno != EACCES && errno != EPERM) throw FileSystemError(with_errno(action));
  throw Error(with_errno(action));
}

}  // namespace dalle::io

// Loaded with LD_PRELOAD. It watches the calls that look up, list, open or read anything below the working
// folder, on rank FAULT_RANK. Each is known by a line such as "open run/input.toml 2", for the second open of
// that file. Without FAULT_CALL, every such line is printed. With it, that call fails with FAULT_ERRNO, and
// so do its repeats, until FAULT_COUNT have failed. flock always fails.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

namespace {

thread_local bool has_just_failed = false;

int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
}

std::string path_of(int descriptor) {
  const std::string link =
      descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(descriptor);
  std::array<char, PATH_MAX> path{};
  return syscall(SYS_readlinkat, AT_FDCWD, link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

std::string path_of(int folder, const char* name) {
  return name[0] == '/' ? name : path_of(folder) + "/" + name;
}

std::string path_of(const char* name) { return path_of(AT_FDCWD, name); }

struct Watch {
  std::string root = path_of(AT_FDCWD) + "/";
  const char* chosen = std::getenv("FAULT_CALL");
  int left = number_in("FAULT_COUNT");
  std::string failing;
  std::map<std::string, int> counts;
  std::mutex mutex;
};

bool fails(const char* kind, const std::string& path) {
  static Watch& watch = *new Watch;  // Calls go on after static objects have been destroyed.
  if (!path.starts_with(watch.root) || number_in("OMPI_COMM_WORLD_RANK") != number_in("FAULT_RANK"))
    return false;
  const std::lock_guard lock(watch.mutex);
  // TensorBoard's file has another name in each job.
  const std::string_view name =
      std::string_view(path).substr(0, path.find(".tfevents")).substr(watch.root.size());
  const std::string subject = std::string(kind).append(" ").append(name);
  const std::string call = subject + " " + std::to_string(++watch.counts[subject]);
  if (watch.chosen == nullptr) {
    std::fprintf(stderr, "call: %s\n", call.c_str());
    return false;
  }
  if (call == watch.chosen) watch.failing = subject;
  if (subject != watch.failing || watch.left-- <= 0) return false;
  std::fputs("fault injected\n", stderr);
  has_just_failed = true;
  errno = number_in("FAULT_ERRNO");
  return true;
}

template <class Result, class... Arguments>
Result pass_on(const char* function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, function))(arguments...);
}

/// The end of a listing shows in an unchanged errno.
template <class Result, class Path, class... Arguments>
Result unless_spoilt(const char* kind, const char* function, const Path& path, Arguments... arguments) {
  const int before = errno;
  if (fails(kind, path())) {
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return -1;
    }
  }
  errno = before;
  return pass_on<Result>(function, arguments...);
}

const char* kind_of_open(int flags) { return (flags & O_CREAT) != 0 ? "create" : "open"; }
const char* kind_of_open(const char* mode) { return mode[0] == 'r' ? "open" : "create"; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WATCH(Result, function, kind, path, ...) \
  return unless_spoilt<Result>(kind, #function, [&] { return path; }, __VA_ARGS__)
#define READ_MODE                                                                                            \
  va_list rest;                                                                                              \
  va_start(rest, flags);                                                                                     \
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
  va_end(rest)

/// The C library has each of these twice, with and without "64".
#define WATCH_BOTH_WIDTHS(W)                                                                      \
  int stat##W(const char* name, struct stat##W* out) noexcept {                                   \
    WATCH(int, stat##W, "stat", path_of(name), name, out);                                        \
  }                                                                                               \
  int lstat##W(const char* name, struct stat##W* out) noexcept {                                  \
    WATCH(int, lstat##W, "lstat", path_of(name), name, out);                                      \
  }                                                                                               \
  int fstat##W(int file, struct stat##W* out) noexcept {                                          \
    WATCH(int, fstat##W, "fstat", path_of(file), file, out);                                      \
  }                                                                                               \
  int open##W(const char* name, int flags, ...) {                                                 \
    READ_MODE;                                                                                    \
    WATCH(int, open##W, kind_of_open(flags), path_of(name), name, flags, mode);                   \
  }                                                                                               \
  int openat##W(int folder, const char* name, int flags, ...) {                                   \
    READ_MODE;                                                                                    \
    WATCH(int, openat##W, kind_of_open(flags), path_of(folder, name), folder, name, flags, mode); \
  }                                                                                               \
  FILE* fopen##W(const char* name, const char* mode) {                                            \
    WATCH(FILE*, fopen##W, kind_of_open(mode), path_of(name), name, mode);                        \
  }                                                                                               \
  ssize_t pread##W(int file, void* bytes, size_t count, off##W##_t offset) {                      \
    WATCH(ssize_t, pread##W, "read", path_of(file), file, bytes, count, offset);                  \
  }                                                                                               \
  dirent##W* readdir##W(DIR* folder) {                                                            \
    WATCH(dirent##W*, readdir##W, "list", path_of(dirfd(folder)), folder);                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

#pragma GCC visibility push(default)
extern "C" {

WATCH_BOTH_WIDTHS()
WATCH_BOTH_WIDTHS(64)

ssize_t read(int file, void* bytes, size_t count) {
  WATCH(ssize_t, read, "read", path_of(file), file, bytes, count);
}
DIR* opendir(const char* name) { WATCH(DIR*, opendir, "opendir", path_of(name), name); }
int access(const char* name, int mode) noexcept { WATCH(int, access, "access", path_of(name), name, mode); }
ssize_t readlink(const char* name, char* out, size_t size) noexcept {
  WATCH(ssize_t, readlink, "readlink", path_of(name), name, out, size);
}
char* realpath(const char* name, char* out) noexcept {
  WATCH(char*, realpath, "realpath", path_of(name), name, out);
}

/// As on NFS without its lock daemon.
int flock(int, int) noexcept {
  errno = ENOLCK;
  return -1;
}

/// Spares the test the pause before each retry.
int nanosleep(const timespec* time, timespec* rest) {
  if (!has_just_failed) return pass_on<int>("nanosleep", time, rest);
  has_just_failed = false;
  return 0;
}
}
#pragma GCC visibility pop

#include "io/hdf5/driver.hpp"

#include <cerrno>
#include <cstddef>
#include <utility>

#include "io/fs/file_system.hpp"

namespace dalle::io::hdf5 {
namespace {

decltype(H5FD_class_t::read) plain_read = nullptr;
bool is_retrying = false;

herr_t retrying_read(H5FD_t* file, H5FD_mem_t type, hid_t transfer, haddr_t at, std::size_t size,
                     void* bytes) {
  bool has_failed = false;
  return static_cast<herr_t>(retried([&] {
    if (std::exchange(has_failed, true)) H5Eclear2(H5E_DEFAULT);
    return plain_read(file, type, transfer, at, size, bytes);
  }));
}

bool has_failed_to_write() {
  bool found = false;
  const H5E_walk2_t look = [](unsigned, const H5E_error2_t* error, void* out) -> herr_t {
    if (error->min_num == H5E_WRITEERROR_g) *static_cast<bool*>(out) = true;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, look, &found);
  return found;
}

/// A driver shows its functions only through an open file.
hid_t register_driver(const Place& place) {
  const Handle access = place.own(H5Pcreate(H5P_FILE_ACCESS));
  place.check(H5Pset_fapl_sec2(access));
  H5FD_t* file = nullptr;
  place.check(retried([&] {
    file = H5FDopen("/dev/null", H5F_ACC_RDONLY, access, HADDR_UNDEF);
    return file != nullptr ? 0 : -1;
  }));
  H5FD_class_t driver = *file->cls;
  H5FDclose(file);
  plain_read = std::exchange(driver.read, retrying_read);
  driver.terminate = nullptr;
  return place.check(H5FDregister(&driver));
}

}  // namespace

hid_t retrying_driver(const Place& place) {
  static const hid_t driver = register_driver(place);
  return driver;
}

std::int64_t retried(const std::function<std::int64_t()>& call) {
  if (std::exchange(is_retrying, true)) return call();  // A read within an opening.
  std::int64_t result = 0;
  retrying([&] {
    errno = 0;
    result = call();
    if (result >= 0) return 0;
    const int code = system_error();
    const bool is_final = has_failed_to_write();  // As anywhere, a failed write ends the job.
    errno = code;
    return is_final ? 0 : -1;
  });
  is_retrying = false;
  return result;
}

}  // namespace dalle::io::hdf5

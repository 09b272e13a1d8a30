#pragma once

#include <hdf5.h>

#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "base/limits.hpp"
#include "io/hdf5/hdf5.hpp"

/// Shared by the sources that call HDF5, and included by nothing else.
namespace dalle::io::hdf5 {

/// Held around every use of the library.
class Lock {
 public:
  Lock();

 private:
  std::lock_guard<std::recursive_mutex> guard_;
};

/// The errno behind the failure of the last call to HDF5, or 0.
int system_error();

std::vector<hsize_t> extents(const Shape& shape);
Handle make_space(const Place& place, const Shape& shape);

/// A box of `space`, replacing its selection.
void select_box(const Place& place, hid_t space, const Shape& start, const Shape& count);

/// The first and the last corner of the box round a selection. A scalar counts as one row.
std::pair<Shape, Shape> bounds_of(const Place& place, hid_t selection);

/// A name from a function that returns its length, and writes it if it is given room.
std::string read_name(const Place& place, const std::function<ssize_t(char*, std::size_t)>& get);

/// UTF-8; `size` may be H5T_VARIABLE.
Handle string_type(const Place& place, std::size_t size);

/// One string of `type`, fixed or variable in length, which `read(buffer)` fetches.
template <class Read>
std::string read_one_string(const Place& place, hid_t type, const Read& read) {
  if (place.check(H5Tis_variable_str(type)) > 0) {
    char* characters = nullptr;
    place.check(read(static_cast<void*>(&characters)));
    std::string text = characters != nullptr ? characters : "";
    H5free_memory(characters);
    limits::kHdf5String.check(place.name, text.size());
    return text;
  }
  limits::kHdf5String.check(place.name, H5Tget_size(type));
  std::string text(H5Tget_size(type), '\0');
  place.check(read(text.data()));
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

}  // namespace dalle::io::hdf5

#include <cmath>

#include "base/error.hpp"
#include "io/hdf5/driver.hpp"
#include "io/hdf5/library.hpp"

namespace dalle::io::hdf5 {
namespace {

/// The cache of metadata counts its entries as on disk, but a node of the index of chunks takes about seven
/// times that in memory. Many token files are open at once, and each needs only the way to its current rows.
constexpr std::size_t kMetadataBytesReading = 64 << 10;
constexpr std::size_t kMetadataBytesWriting = 1 << 20;

Handle access_properties(const Place& place) {
  Handle access = place.own(H5Pcreate(H5P_FILE_ACCESS));
  place.check(H5Pset_driver(access, retrying_driver(place), nullptr));
  // The sieve would read 64 KiB for each scattered row, and hold back writes until their errors are lost.
  place.check(H5Pset_sieve_buf_size(access, 0));

  // Left alone, the cache of metadata grows with the file.
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  place.check(H5Pget_mdc_config(access, &cache));
  cache.initial_size = cache.min_size = cache.max_size =
      place.writing ? kMetadataBytesWriting : kMetadataBytesReading;
  place.check(H5Pset_mdc_config(access, &cache));
  return access;
}

}  // namespace

File File::open(const std::filesystem::path& path) {
  const Lock lock;
  Place place{path.string()};
  const Handle access = access_properties(place);
  Handle handle = place.own(retried([&] { return H5Fopen(path.c_str(), H5F_ACC_RDONLY, access); }));
  return {std::move(handle), std::move(place)};
}

File File::create(const std::filesystem::path& path) {
  const Lock lock;
  Place place{path.string(), true};
  const Handle access = access_properties(place);
  // 1.8 brought checksums of metadata, and 1.10 virtual datasets. The upper bound lets 1.10 read the file.
  place.check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V110));
  const Handle creation = place.own(H5Pcreate(H5P_FILE_CREATE));
  place.check(H5Pset_obj_track_times(creation, false));
  Handle handle =
      place.own(retried([&] { return H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access); }));
  return {std::move(handle), std::move(place)};
}

void File::flush() {
  const Lock lock;
  place_.check(H5Fflush(handle_, H5F_SCOPE_LOCAL));
}

void File::close() {
  const Lock lock;
  place_.check(H5Fclose(handle_.release()));
}

bool File::has(const std::string& name) const {
  const Lock lock;
  const std::size_t slash = name.rfind('/');
  if (slash != std::string::npos && !has(name.substr(0, slash))) return false;
  return place_.check(H5Lexists(handle_, name.c_str(), H5P_DEFAULT)) > 0;
}

std::optional<Attribute> File::attribute(const std::string& name) const {
  const Lock lock;
  const Place place = place_.within("attribute " + name);
  if (place.check(H5Aexists(handle_, name.c_str())) == 0) return std::nullopt;
  const Handle opened = place.own(H5Aopen(handle_, name.c_str(), H5P_DEFAULT));
  const Handle type = place.own(H5Aget_type(opened));
  const H5T_class_t kind = H5Tget_class(type);
  const bool single = place.check(H5Sget_simple_extent_npoints(place.own(H5Aget_space(opened)))) == 1;
  if (single && kind == H5T_STRING) {
    return read_one_string(place, type, [&](void* buffer) { return H5Aread(opened, type, buffer); });
  }
  const auto read_number = [&](auto value, hid_t memory_type) {
    place.check(H5Aread(opened, memory_type, &value));
    return Attribute(value);
  };
  if (single && kind == H5T_INTEGER) return read_number(std::int64_t{}, H5T_NATIVE_INT64);
  if (single && kind == H5T_FLOAT) return read_number(double{}, H5T_NATIVE_DOUBLE);
  throw InputError(place.name + " must be one number or one string");
}

Attributes File::attributes() const {
  const Lock lock;
  std::vector<std::string> names;
  const H5A_operator2_t collect = [](hid_t, const char* name, const H5A_info_t*, void* out) -> herr_t {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return 0;
  };
  place_.check(H5Aiterate2(handle_, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names));
  Attributes all;
  for (const std::string& name : names) all.emplace(name, attribute(name).value());
  return all;
}

void File::add_attribute(const std::string& name, const Attribute& value, StringLength length) {
  const Lock lock;
  const Place place = place_.within("attribute " + name);
  const auto write = [&](hid_t stored_type, hid_t memory_type, const void* bytes) {
    const Handle created = place.own(
        H5Acreate2(handle_, name.c_str(), stored_type, make_space(place, {}), H5P_DEFAULT, H5P_DEFAULT));
    place.check(H5Awrite(created, memory_type, bytes));
  };
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    write(H5T_STD_I64LE, H5T_NATIVE_INT64, integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    write(H5T_IEEE_F64LE, H5T_NATIVE_DOUBLE, real);
  } else {
    const auto& text = std::get<std::string>(value);
    if (text.find('\0') != std::string::npos)
      throw Error("cannot write " + place.name + ": it holds a NUL byte");
    const char* characters = text.c_str();
    const bool fixed = length == StringLength::kFixed;
    const Handle type = string_type(place, fixed ? text.size() + 1 : H5T_VARIABLE);
    write(type, type, fixed ? characters : static_cast<const void*>(&characters));
  }
}

void File::remove_attribute(const std::string& name) {
  const Lock lock;
  place_.check(H5Adelete(handle_, name.c_str()));
}

std::optional<std::int64_t> File::integer_attribute(const std::string& name) const {
  const std::optional<Attribute> value = attribute(name);
  if (!value) return std::nullopt;
  if (const auto* integer = std::get_if<std::int64_t>(&*value)) return *integer;
  const auto* real = std::get_if<double>(&*value);
  if (real != nullptr && std::abs(*real) < 0x1p62 && std::trunc(*real) == *real) {
    return static_cast<std::int64_t>(*real);
  }
  throw InputError(
      place_.name + ": attribute " + name + " must be a whole number, but is " +
      (real != nullptr ? std::to_string(*real) : "the text \"" + std::get<std::string>(*value) + "\""));
}

std::int64_t File::format_version(std::int64_t newest) const {
  const std::int64_t version = integer_attribute("format_version").value_or(0);
  if (version > newest) {
    throw NewerFormatError(place_.name + " has format_version " + std::to_string(version) +
                           ", and this program reads up to " + std::to_string(newest) +
                           "; use a newer dalle_hpc");
  }
  return version;
}

}  // namespace dalle::io::hdf5

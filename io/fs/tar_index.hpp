#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/fs/file.hpp"

namespace dalle::io {

struct TarMember {
  std::string name;  ///< Without "./" or a leading slash.
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::string flaw;  ///< Why its bytes cannot be read in place; usually empty.
};

/// Where the files of a plain tar file lie, from its headers alone. A link has the place of its target.
/// Throws InputError when the file is compressed, damaged or cut short.
std::vector<TarMember> index_tar(const File& file);

/// "gzip" and the like, by a file's first bytes; empty for any other file.
std::string_view compression_of(std::string_view head);

}  // namespace dalle::io

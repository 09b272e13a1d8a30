#pragma once

#include <filesystem>
#include <string>

namespace dalle {

/// Describes a token file, run folder or any model, for people or as one JSON object; the text ends in a
/// newline. With `verify`, also checks every id or checksum. Any fault of the files is an InputError.
std::string inspect(const std::filesystem::path& path, bool verify, bool json);

}  // namespace dalle

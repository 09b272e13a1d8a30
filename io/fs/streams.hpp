#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

/// Files that are read or written from front to back. They fail as io::File does, whereas std::ifstream shows
/// an error as the file's end.
namespace dalle::io {

/// Up to `count` bytes from the start of a file or a pipe.
std::string read_start(const std::filesystem::path& path, std::int64_t count);

/// Without their line ends.
void for_each_line(const std::filesystem::path& path, const std::function<void(const std::string&)>& visit);

std::ofstream open_to_write(const std::filesystem::path& path, std::ios::openmode mode = std::ios::out);

}  // namespace dalle::io

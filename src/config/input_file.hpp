#pragma once

#include <filesystem>
#include <string>

namespace dalle::config {

/// The bytes of an input file, and what messages call it.
struct InputFile {
  std::string name;
  std::string text;
};

/// Reads a file or a pipe within limits::kSettingsFile. One rank can read it and send it to the others.
InputFile read_input_file(const std::filesystem::path& path);

/// As UTF-8, with LF line ends and no byte-order mark.
std::string plain_text(const InputFile& file);

}  // namespace dalle::config

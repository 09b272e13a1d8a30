#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/input_file.hpp"
#include "config/values.hpp"

namespace dalle::config {

/// Each beats those before it.
enum class Source { script, checkpoint, file, deepspeed, flag, set };

/// One "key = value" of a file or an override. The key may be unknown, and the value unfit for it.
struct Assignment {
  std::string key;
  Written value;
  std::string origin;  ///< "input.toml, line 3" or "--set"
  Source source = Source::file;
};

/// In the file's order. Throws InputError if it is not TOML.
std::vector<Assignment> read_assignments(const InputFile& file);

/// Reads "key=value". The shell has eaten the quotes, so the key's type decides what a bare word is.
Assignment read_override(std::string_view text);

}  // namespace dalle::config

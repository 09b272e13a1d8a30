#pragma once

#include <filesystem>

#include "io/fs/file.hpp"
#include "runtime/console.hpp"

namespace dalle {

/// Gives a file that is about to be rewritten a second name, and says so.
inline void keep_copy_aside(const std::filesystem::path& file, Console& console) {
  const std::filesystem::path kept = io::unused_name(file);
  io::link_or_copy(file, kept);
  console.notice("the earlier " + file.string() + " is kept as " + kept.string());
}

/// The same, and frees the name.
inline void keep_aside(const std::filesystem::path& file, Console& console) {
  keep_copy_aside(file, console);
  io::remove_path(file);
}

}  // namespace dalle

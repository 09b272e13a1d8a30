#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/settings.hpp"

/// The paths in a run's record and checkpoints, which must hold in any working folder and after a move.
namespace dalle::config {

/// From the root, without . and .., and with its links as they are named. It may be a pattern.
std::string absolute_path(std::string_view path);

Settings with_absolute_paths(Settings settings);

/// For a file that is handed to others, who need not learn the name of `folder`: paths within it start from
/// it.
Settings with_paths_from(const std::filesystem::path& folder, Settings settings);

/// Recorded settings, for a run that now lies in `folder`. What was inside the run has moved with it. What
/// was outside is where it was or else, as after a project has moved, where it was as seen from the run.
Settings relocated(Settings recorded, const std::filesystem::path& folder);

}  // namespace dalle::config

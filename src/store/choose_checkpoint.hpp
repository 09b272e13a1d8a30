#pragma once

#include <filesystem>

namespace dalle {

/// io::resolve_checkpoint, with a warning for each newer checkpoint that it passes over. For one rank.
std::filesystem::path choose_checkpoint(const std::filesystem::path& model);

}  // namespace dalle

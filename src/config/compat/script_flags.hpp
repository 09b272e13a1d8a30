#pragma once

#include "config/assignments.hpp"
#include "config/settings.hpp"

namespace dalle::config {

/// Reads True, false, 1 and the like.
std::optional<bool> truth_of(std::string_view word);

/// The flags as assignments, after those of their script's defaults. `others` are all other assignments.
/// Throws InputError for a flag that the task's script does not have.
std::vector<Assignment> read_script_flags(Task task, const Sources& sources,
                                          const std::vector<Assignment>& others,
                                          std::vector<std::string>& notes);

}  // namespace dalle::config

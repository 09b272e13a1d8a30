#pragma once

#include <span>
#include <string>

#include "compat/stored_model.hpp"
#include "io/checkpoint/run_folder.hpp"

/// Each checkpoint passes on what earlier jobs have kept for good, so that no later job's settings prune it.
namespace dalle {

namespace stored {
constexpr const char* kMilestones = "milestones";
}

/// Those that `newest` passes on, and those of its own checkpoint.keep_every. If it passes on nothing, the
/// settings of each checkpoint in `saved` are read.
io::Milestones milestones_up_to(const StoredModel& newest, std::span<const io::SavedCheckpoint> saved);

/// "1000 12000 500 14500": intervals, each with its last step.
std::string milestones_text(const io::Milestones& milestones);
io::Milestones parse_milestones(const std::string& text);

}  // namespace dalle

#pragma once

#include <string>

#include "io/checkpoint/run_folder.hpp"

/// A run's record: the input.toml that it writes beside its checkpoints. For rank 0.
namespace dalle {

/// Whether the folder's input.toml is one that the program wrote.
bool has_record(const io::RunFolder& folder);

/// Whether the folder is a run's, and not one in which a user keeps a copy of a record.
bool holds_a_run(const io::RunFolder& folder);

void write_record(const io::RunFolder& folder, const std::string& text);

/// Notes in the record that a checkpoint was published, which stays known if the checkpoints are lost.
void note_checkpoint_in_record(const io::RunFolder& folder);

/// As the record or the log tells.
bool has_saved_a_checkpoint(const io::RunFolder& folder);

}  // namespace dalle

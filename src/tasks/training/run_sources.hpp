#pragma once

#include "config/settings.hpp"

namespace dalle::tasks {

/// Fills in what a run folder adds to the user's settings: the paths of a run whose record is the input file,
/// and the settings of the checkpoint that training continues from. In this process alone.
void add_run_sources(config::Sources& sources);

}  // namespace dalle::tasks

#pragma once

#include <filesystem>

#include "config/settings.hpp"
#include "tasks/context.hpp"

namespace dalle::tasks {

/// For train_dalle: encodes data.source into the run folder, unless it is there already, and returns the
/// token file. Encoding may take hours, so it first refuses what training would. Collective.
std::filesystem::path encode_into_run(const Context& context, config::Settings settings);

/// Whether data.tokens is the file that the run made of data.source, and that source is at hand to be
/// compared with it. For one rank.
bool has_source_of_own_tokens(const config::Settings& settings);

}  // namespace dalle::tasks

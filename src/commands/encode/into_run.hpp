#pragma once

#include <filesystem>

#include "config/settings.hpp"
#include "runtime/context.hpp"

namespace dalle {

/// For train_dalle: encodes data.source into the run folder, unless it is there already, and returns the
/// token file. Encoding may take hours, so it first refuses what training would. Collective.
std::filesystem::path encode_into_run(const Context& context, config::Settings settings);

}  // namespace dalle

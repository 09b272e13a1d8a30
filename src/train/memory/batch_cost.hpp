#pragma once

#include "config/settings.hpp"
#include "train/memory/dry_run.hpp"

namespace dalle {

/// For a rank that has `own_samples` of each batch. The settings hold the facts of the data.
BatchCost batch_cost(const config::Settings& settings, int64_t own_samples);

}  // namespace dalle

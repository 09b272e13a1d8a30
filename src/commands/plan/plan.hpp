#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <string>

#include "config/settings.hpp"

namespace dalle {

struct PlanOptions {
  int ranks = 1;
  /// By default all ranks, up to 8.
  std::optional<int> ranks_per_node;
  /// Such as "80GB" or "24GiB".
  std::optional<std::string> gpu_memory;
  bool json = false;
  /// For an estimate of time: {"matrix-tflops", "400"} and the links' options.
  std::map<std::string, std::string> rates;
};

/// Prints what a training run would take and move, and the least intrusive settings that fit. It needs no
/// MPI and no GPU. Throws InputError.
void plan(config::Settings settings, const PlanOptions& options, std::ostream& out);

}  // namespace dalle

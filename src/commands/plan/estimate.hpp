#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/memory/dry_run.hpp"

/// How long a step would take, from a dry run's counts and the rates that the user states.
namespace dalle {

/// In FLOPs or bytes a second, and 0 where none is stated. Links count each direction by itself.
struct Rates {
  double matrix = 0;
  double node_link = 0;  // of a rank
  double network = 0;    // of a node
  double host_link = 0;  // of a GPU
  double disk = 0;       // of a node
};

/// From the options' texts, by their names without dashes. Nothing if there are none. Throws InputError.
std::optional<Rates> parse_rates(const std::map<std::string, std::string>& options);

struct Estimate {
  struct Part {
    const char* name;
    const char* option;
    /// How long it is busy in a step. Nothing if it is used, but has no rate.
    std::optional<double> seconds;
  };

  double flops = 0;  // of the busiest rank
  std::vector<Part> parts;
  double step_seconds = 0;
  double samples_per_second = 0;
  /// Of the speed of ranks that have equal work and never wait.
  double efficiency = 0;
};

/// Collectives are taken for rings. Parts overlap within a phase, except that a CPU's cores make their
/// transfers between ranks themselves.
Estimate estimate_step(std::vector<Phase> phases, const RunSetup& setup, int ranks_per_node,
                       const Rates& rates);

}  // namespace dalle

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands/plan/estimate.hpp"
#include "train/memory/fit.hpp"

namespace dalle {

/// What `plan` has found. Bytes are those of one rank, unless they say otherwise.
struct PlanReport {
  struct Kind {
    std::string name;
    TierBytes bytes;
  };
  struct Previews {
    int64_t pictures = 0;  // on all ranks together
    int64_t tokens_each = 0;
    int64_t bytes = 0;
    std::optional<std::string> objection;
  };

  int64_t parameters = 0;
  RunSetup setup;
  int ranks_per_node = 1;
  /// "GPUs of 74.5 GiB"
  std::string machine;
  std::vector<Kind> kinds;
  zero::Traffic traffic;
  int64_t checkpoint_bytes = 0;  // of all ranks
  std::optional<Previews> previews;
  std::optional<Estimate> estimate;
  std::optional<std::string> shortfall;
  std::optional<RunSetup> suggestion;

  TierBytes total() const;
};

std::string as_table(const PlanReport& report);
std::string as_json(const PlanReport& report);

}  // namespace dalle

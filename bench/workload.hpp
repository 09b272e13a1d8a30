#pragma once

#include <memory>
#include <optional>
#include <string>

#include "train/objective.hpp"

namespace dalle::bench {

struct WorkloadOptions {
  std::string shape;
  /// Multiplies the number of layers.
  int64_t depth_factor = 1;
  /// An HDF5 file with the one batch that every step trains on: `text`, and `image` or CLIP's `pixels`.
  /// Without it the samples are random.
  std::optional<std::string> data;
};

/// A DALL-E or a CLIP of a named shape, with its samples.
struct Workload {
  std::unique_ptr<Objective> objective;
  /// For each rank.
  int64_t batch = 1;
  double flops_per_sample = 0;
  int64_t dim = 0;
};

Workload make_workload(const WorkloadOptions& options);

}  // namespace dalle::bench

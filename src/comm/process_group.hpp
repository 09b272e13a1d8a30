#pragma once

#include <compare>

namespace dalle::comm {

/// Cuts a job into groups of `size` ranks that lie `stride` apart. Of 4 ranks, {2, 1} makes the groups (0, 1)
/// and (2, 3), and {2, 2} makes (0, 2) and (1, 3). The default is one group of all.
struct ProcessGroup {
  int size = 0;
  int stride = 1;

  auto operator<=>(const ProcessGroup&) const = default;

  /// With the default's size filled in, which the two below need.
  ProcessGroup in_job_of(int ranks) const { return size == 0 ? ProcessGroup{ranks} : *this; }
  /// A rank's number within its group, and the job's number for that group's first rank.
  int place_of(int rank) const { return rank / stride % size; }
  int first_beside(int rank) const { return rank - place_of(rank) * stride; }
};

}  // namespace dalle::comm

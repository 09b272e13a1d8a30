#pragma once

#include <compare>

namespace dalle::comm {

/// Cuts a job into teams of `size` ranks that lie `stride` apart. Of 4 ranks, {2, 1} makes the teams (0, 1)
/// and (2, 3), and {2, 2} makes (0, 2) and (1, 3). The default is one team of all.
struct Team {
  int size = 0;
  int stride = 1;

  auto operator<=>(const Team&) const = default;

  /// With the default's size filled in, which the two below need.
  Team in_job_of(int ranks) const { return size == 0 ? Team{ranks} : *this; }
  /// A rank's number within its team, and the job's number for that team's first rank.
  int place_of(int rank) const { return rank / stride % size; }
  int first_beside(int rank) const { return rank - place_of(rank) * stride; }
};

}  // namespace dalle::comm

#pragma once

#include <optional>

namespace dalle::comm {

/// Whether mpirun, mpiexec or srun has given this process a rank.
bool started_by_launcher();

struct Mpirun {
  int process = 0;
  /// Whether it only stands in for an mpirun on another node.
  bool is_daemon = false;
};
/// The nearest one above this process, with any wrapper scripts between. There is none under srun.
std::optional<Mpirun> find_mpirun();

/// Throws InputError if the launcher has started several tasks, but each is a job of one rank. They would all
/// write to the same files.
void refuse_separate_jobs(int mpi_ranks);

}  // namespace dalle::comm

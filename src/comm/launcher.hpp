#pragma once

namespace dalle::comm {

/// Whether mpirun, mpiexec or srun has given this process a rank.
bool started_by_launcher();
/// As opposed to srun, whose own cores need not be the job's.
bool started_by_mpirun();

/// Throws InputError if the launcher has started several tasks, but each is a job of one rank. They would all
/// write to the same files.
void refuse_separate_jobs(int mpi_ranks);

}  // namespace dalle::comm

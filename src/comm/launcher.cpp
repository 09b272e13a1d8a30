#include "comm/launcher.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "base/error.hpp"
#include "kernels/host/cgroups.hpp"

namespace dalle::comm {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

/// The variable in which the innermost launcher counts its tasks: mpirun may itself run in a step of srun.
/// SLURM_NTASKS counts the whole allocation, of which a job script may use one process.
const char* task_count_variable() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (is_set(variable)) return variable;
  }
  // With srun --pty, the user types into one task alone.
  if (is_set("SLURM_PTY_PORT")) return nullptr;
  if (is_set("SLURM_STEP_NUM_TASKS")) return "SLURM_STEP_NUM_TASKS";
  return nullptr;
}

}  // namespace

bool started_by_launcher() {
  return is_set("OMPI_COMM_WORLD_RANK") || is_set("PMIX_RANK") || is_set("PMI_RANK");
}

std::optional<Mpirun> find_mpirun() {
  for (int process = getppid(); process > 0;) {
    const std::string folder = "/proc/" + std::to_string(process);
    std::string name;
    std::ifstream(folder + "/comm") >> name;
    if (name == "orted" || name == "prted") return Mpirun{process, true};
    for (const char* launcher : {"mpirun", "mpiexec", "orterun", "prterun"}) {
      if (name.starts_with(launcher)) return Mpirun{process, false};
    }
    process = static_cast<int>(host::read_number(folder + "/status", "PPid:").value_or(0));
  }
  return std::nullopt;
}

void refuse_separate_jobs(int mpi_ranks) {
  const char* variable = task_count_variable();
  const long tasks = variable == nullptr ? 1 : std::strtol(std::getenv(variable), nullptr, 10);
  if (mpi_ranks > 1 || tasks <= 1) return;
  throw InputError(
      "the launcher has started " + std::to_string(tasks) + " tasks (" + variable +
      "), but MPI does not join them: each would be a separate job of one rank. The launcher does not "
      "match the MPI that dalle_hpc was built with. Use that MPI's own mpirun, or srun --mpi=pmix; "
      "srun --mpi=list shows the choices");
}

}  // namespace dalle::comm

#include "runtime/threads.hpp"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <set>

#include "comm/launcher.hpp"
#include "kernels/host/cores.hpp"
#include "kernels/host/memory.hpp"

namespace dalle {
namespace {

/// Open MPI binds each rank of a small job to one core unless told otherwise, whatever it has itself.
int cores_left_idle(const std::vector<std::vector<int>>& node) {
  cpu_set_t launcher;
  const std::optional<comm::Mpirun> mpirun = comm::find_mpirun();
  if (!mpirun || sched_getaffinity(mpirun->process, sizeof(launcher), &launcher) != 0) return 0;
  std::set<int> used;
  for (const std::vector<int>& cores : node) used.insert(cores.begin(), cores.end());
  std::vector<int> idle;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &launcher) && !used.contains(core)) idle.push_back(core);
  }
  return idle.empty() ? 0 : host::physical_core_count(idle);
}

}  // namespace

double share_of_cores(const std::vector<int>& own, const std::vector<std::vector<int>>& node) {
  double share = 0;
  for (const int core : own) {
    const auto has_core = [&](const std::vector<int>& cores) {
      return std::binary_search(cores.begin(), cores.end(), core);
    };
    share += 1.0 / static_cast<double>(std::count_if(node.begin(), node.end(), has_core));
  }
  return share;
}

ThreadChoice choose_threads(const comm::World& world, std::optional<int> asked) {
  const std::vector<int> own = host::allowed_cores();
  std::vector<std::vector<int>> node;
  for (const std::string& bytes : world.all_gather_on_node(comm::to_bytes(own)))
    node.push_back(comm::concatenate<int>({&bytes, 1}));

  const char* text = std::getenv("OMP_NUM_THREADS");
  if (const long count = text != nullptr ? std::strtol(text, nullptr, 10) : 0; count > 0 && !asked)
    asked = static_cast<int>(std::min<long>(count, INT_MAX));
  if (asked) return {*asked, *asked > std::ssize(own) ? cores_left_idle(node) : 0};
  double cores = share_of_cores(own, node) * host::physical_core_count(own) / static_cast<double>(own.size());
  if (const auto quota = host::cgroup_core_limit()) cores = std::min(cores, *quota / world.local_size());
  cores = std::min(cores, static_cast<double>(host::room_for_threads()));
  return {std::max(1, static_cast<int>(cores + 1e-6)), cores_left_idle(node)};
}

}  // namespace dalle

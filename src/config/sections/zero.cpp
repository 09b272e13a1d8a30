#include "config/sections/sections.hpp"

namespace dalle::config::sections {

// clang-format off
void add_zero(std::vector<Setting>& settings) {
  const Group add{settings, kTraining | kGenerate | kEvaluate, OnResume::freely, /*per_job=*/true};
  add("zero.stage", integer, "What the ranks shard: 0 nothing, 1 optimizer state, 2 also gradients, 3 also weights; 3 with offload_param.")
      .fallback(1, kTraining).unset("the lowest that fits").within(0, 3);
  add("zero.shard_ranks", integer, kTraining, "Shard within groups of this many consecutive ranks, such as a node's, and keep a replica in each group; it must divide the number of ranks.")
      .unset("all ranks").within(1, 1 << 20);
  add("zero.offload_optimizer", text, kTraining, "Keep optimizer state and gradient shards in host memory or on disk; needs stage 1 or above.")
      .fallback("none").one_of({"none", "cpu", "nvme"});
  add("zero.offload_param", text, "Keep weights in host memory or on disk; needs stage 3.")
      .fallback("none").one_of({"none", "cpu", "nvme"});
  add("zero.nvme_path", path, "An existing folder on a fast local disk, for swap files. Runs may share it.").unset("${TMPDIR}");
}
// clang-format on

}  // namespace dalle::config::sections

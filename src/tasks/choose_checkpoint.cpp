#include "tasks/choose_checkpoint.hpp"

#include "io/checkpoint.hpp"
#include "io/run_folder.hpp"
#include "tasks/console.hpp"

namespace dalle::tasks {

std::filesystem::path choose_checkpoint(const std::filesystem::path& model) {
  std::filesystem::path chosen = io::resolve_checkpoint(model);
  for (const io::SavedCheckpoint& broken : io::passed_over_checkpoints(model)) {
    Console(true).warning(broken.folder.string() + " has no " + io::kCheckpointIndexName + ", so the older " +
                          chosen.string() + " is used");
  }
  return chosen;
}

}  // namespace dalle::tasks

#include "tasks/choose_checkpoint.hpp"

#include "io/run_folder.hpp"
#include "tasks/console.hpp"

namespace dalle::tasks {

std::filesystem::path choose_checkpoint(const std::filesystem::path& model) {
  std::filesystem::path chosen = io::resolve_checkpoint(model);
  for (const std::filesystem::path& broken : io::passed_over_checkpoints(model))
    Console(true).warning(broken.string() + " is broken or gone, so " + chosen.string() + " is used");
  return chosen;
}

}  // namespace dalle::tasks

#include "store/choose_checkpoint.hpp"

#include "io/checkpoint/run_folder.hpp"
#include "runtime/console.hpp"

namespace dalle {

std::filesystem::path choose_checkpoint(const std::filesystem::path& model) {
  std::filesystem::path chosen = io::resolve_checkpoint(model);
  for (const std::filesystem::path& broken : io::passed_over_checkpoints(model))
    Console(true).warning(broken.string() + " is broken or gone, so " + chosen.string() + " is used");
  return chosen;
}

}  // namespace dalle

#pragma once

#include <optional>

#include "tasks/context.hpp"
#include "tasks/stored_model.hpp"

namespace dalle::tasks {

/// If there is a `resumed` that has lost the VAE that it carried, or a part of it: the run's newest
/// checkpoint that has not. Collective.
std::optional<StoredModel> earlier_checkpoint_with_vae(const Context& context,
                                                       const config::Settings& settings,
                                                       const StoredModel* resumed);

}  // namespace dalle::tasks

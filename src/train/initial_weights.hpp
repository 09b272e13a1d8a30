#pragma once

#include "tasks/context.hpp"
#include "tasks/stored_model.hpp"
#include "zero/engine.hpp"

namespace dalle::tasks {

/// Whether a new run takes Adam's state from `initial`, the model in train.init_from, if there is one.
bool inherits_optimizer(const config::Settings& settings, const StoredModel* initial);

/// Fills the engine of a new run: from `initial`, or without one from the seed. Collective.
void set_initial_weights(const Context& context, const config::Settings& settings, const StoredModel* initial,
                         zero::Engine& engine);

}  // namespace dalle::tasks

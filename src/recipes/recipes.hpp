#pragma once

#include "config/settings.hpp"
#include "tasks/context.hpp"

namespace dalle::tasks {

void train_vae(const Context& context, config::Settings settings);
void train_dalle(const Context& context, config::Settings settings);
void train_clip(const Context& context, config::Settings settings);

}  // namespace dalle::tasks

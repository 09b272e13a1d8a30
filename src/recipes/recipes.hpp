#pragma once

#include "config/settings.hpp"
#include "runtime/context.hpp"

namespace dalle {

void train_vae(const Context& context, config::Settings settings);
void train_dalle(const Context& context, config::Settings settings);
void train_clip(const Context& context, config::Settings settings);

}  // namespace dalle

#pragma once

#include "config/settings.hpp"
#include "models/vae/discrete_vae.hpp"

namespace dalle::tasks {

models::VaeConfig vae_config(const config::Settings& settings);

}  // namespace dalle::tasks

#pragma once

#include "config/settings.hpp"
#include "models/vae/discrete_vae.hpp"

namespace dalle {

models::VaeConfig vae_config(const config::Settings& settings);

}  // namespace dalle

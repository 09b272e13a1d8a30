#pragma once

#include "config/settings.hpp"
#include "models/dalle/dalle.hpp"

namespace dalle {

models::DalleConfig dalle_config(const config::Settings& settings);

}  // namespace dalle

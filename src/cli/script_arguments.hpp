#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"

namespace dalle::cli {

/// Takes the older scripts' flags, with their values, out of the arguments. Which script they belong to is
/// checked once the task is known.
std::vector<config::GivenFlag> take_script_flags(std::vector<std::string>& arguments);

/// With their dashes.
std::vector<std::string> script_flag_names();

}  // namespace dalle::cli

#pragma once

#include <string>

namespace dalle::cli {

/// The name, release and commit, on one line.
std::string short_version();

/// The release and commit, the back ends, and the libraries that the program was built with.
std::string version_text();

}  // namespace dalle::cli

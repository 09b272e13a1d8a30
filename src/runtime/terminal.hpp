#pragma once

#include <functional>

namespace dalle {

/// Finds the terminal that standard output ends at, also through a launcher. The result gives its width at
/// the moment, or 0 if the output ends in a file or a pipe, or if there is no telling.
std::function<int()> find_terminal_width();

}  // namespace dalle

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dalle::data {

/// The paths that a pattern stands for. {000..099} and {a,b} name every path, whether or not it exists; *, ?
/// and [...] find those that do. A name that exists is taken as it is. Throws InputError for a URL, past the
/// stated limits, and, with "no `noun` matches", when nothing is found.
std::vector<std::filesystem::path> expand_pattern(const std::string& pattern, const std::string& noun);

/// Only those that exist, which may be none.
std::vector<std::filesystem::path> existing_matches(const std::string& pattern);

bool is_url(std::string_view name);

}  // namespace dalle::data

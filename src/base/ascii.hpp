#pragma once

#include <string>
#include <string_view>

namespace dalle {

/// For names, keys and suffixes, whatever the locale. Captions need src/data/text/unicode.hpp.
std::string lower_ascii(std::string_view text);

}  // namespace dalle

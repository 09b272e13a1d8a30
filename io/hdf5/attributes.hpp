#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace dalle::io {

using Attribute = std::variant<std::int64_t, double, std::string>;
using Attributes = std::map<std::string, Attribute>;

}  // namespace dalle::io

#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Users' text, on its way into files and messages.
namespace dalle::config {

bool is_utf8(std::string_view text);

/// With control characters as \u001B and bytes that are not UTF-8 as \xFF, so that it is one harmless line.
std::string printable(std::string_view text);

/// The printable start of a text that may be too long for a message.
std::string excerpt(std::string_view text);

/// As a TOML string.
std::string in_quotes(std::string_view text);

std::string_view trimmed(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// How unlike `known` a typed word is: 0 if they are equal, 1 or more if they have nothing in common.
double typo_distance(std::string_view typed, std::string_view known);

/// "; did you mean WORD?", or nothing if no known word is close.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace dalle::config

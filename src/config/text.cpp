#include "config/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

namespace dalle::config {
namespace {

constexpr std::size_t kLongestExcerpt = 120;
constexpr std::size_t kLongestWord = 64;
constexpr double kClose = 0.45;

struct Character {
  int code = -1;  ///< -1 for a byte that is not UTF-8.
  std::size_t bytes = 1;
};

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      static_cast<utf8proc_ssize_t>(text.size()), &code);
  return bytes > 0 ? Character{code, static_cast<std::size_t>(bytes)} : Character{};
}

bool is_control(int code) {
  const auto category = utf8proc_category(code);
  const bool reorders_the_line = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || reorders_the_line;
}

std::string folded(std::string_view word) {
  std::string result(word.substr(0, kLongestWord));
  for (char& letter : result) {
    letter = letter == '-' || letter == ' ' ? '_' : std::tolower(static_cast<unsigned char>(letter));
  }
  return result;
}

std::string initials(std::string_view word) {
  std::string result;
  for (std::size_t i = 0; i < word.size(); ++i) {
    if (i == 0 || word[i - 1] == '_') result += word[i];
  }
  return result;
}

/// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& best = cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      best = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const Character character = first_character(text);
    if (character.code < 0) return false;
    text.remove_prefix(character.bytes);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<char, 16> escape{};
    if (character.code < 0) {
      std::snprintf(escape.data(), escape.size(), "\\x%02X", static_cast<unsigned char>(text.front()));
    } else if (is_control(character.code)) {
      std::snprintf(escape.data(), escape.size(), "\\u%04X", static_cast<unsigned>(character.code));
    }
    result += escape.front() != 0 ? std::string_view(escape.data()) : text.substr(0, character.bytes);
    text.remove_prefix(character.bytes);
  }
  return result;
}

std::string excerpt(std::string_view text) {
  std::size_t end = 0;
  while (end < std::min(text.size(), kLongestExcerpt)) end += first_character(text.substr(end)).bytes;
  return printable(text.substr(0, end)) + (end < text.size() ? "..." : "");
}

std::string in_quotes(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += byte;
  }
  return '"' + printable(escaped) + '"';
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != &parts.front()) result += separator;
    result += part;
  }
  return result;
}

double typo_distance(std::string_view typed, std::string_view known) {
  const std::string a = folded(typed);
  const std::string b = folded(known);
  const double share =
      static_cast<double>(edit_distance(a, b)) / std::max({a.size(), b.size(), std::size_t{1}});
  // People shorten and lengthen names more than edit distance allows for: lr, warmup, num_epochs.
  const bool one_holds_the_other =
      std::min(a.size(), b.size()) >= 3 && (a.find(b) != std::string::npos || b.find(a) != std::string::npos);
  const bool related = one_holds_the_other || (a.size() >= 2 && a == initials(b));
  return related ? std::min(share, 0.25 + share / 8) : share;
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  const auto best = std::min_element(known.begin(), known.end(), [&](const auto& a, const auto& b) {
    return typo_distance(typed, a) < typo_distance(typed, b);
  });
  return best != known.end() && typo_distance(typed, *best) <= kClose ? "; did you mean " + *best + "?" : "";
}

}  // namespace dalle::config

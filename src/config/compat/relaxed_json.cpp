#include "config/compat/relaxed_json.hpp"

#include <algorithm>

namespace dalle::config {
namespace {

constexpr std::string_view kSpaces = " \t\n";
constexpr std::string_view kWordEnds = " \t\n{}[]():,\"'#/";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Python also takes 1_000, .5 and 1.e-3.
std::string json_number(std::string word) {
  std::erase(word, '_');
  const std::size_t point = word.find('.');
  if (point == std::string::npos || std::ranges::none_of(word, is_digit)) return word;
  if (!is_digit(word[point + 1])) word.insert(point + 1, "0");
  if (point == 0) word.insert(0, "0");
  return word;
}

std::string json_word(const std::string& word) {
  if (is_digit(word.front()) || word.front() == '.') return json_number(word);
  if (word == "Infinity") return "1e308";
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

/// Without the `deepspeed_config =` of a dictionary that was copied from a script.
std::string_view without_variable(std::string_view text) {
  const std::size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_ ");
  return end != std::string_view::npos && end > 0 && text[end] == '=' ? text.substr(end + 1) : text;
}

class Rewriter {
 public:
  explicit Rewriter(std::string_view text) : rest_(text) {}

  std::string run() {
    skip_blanks();
    rest_ = without_variable(rest_);
    for (skip_blanks(); !rest_.empty(); skip_blanks()) {
      const char next = rest_.front();
      if (next == ',' && after_value_ && !after_comma_) {
        take(1);
        after_comma_ = true;
        continue;
      }
      const bool closes = next == '}' || next == ']' || next == ')';
      if (after_value_ && !closes && (after_comma_ || (after_line_ && next != ':'))) strict_ += ',';
      strict_ += token();
      after_value_ = std::string_view("{[(:,").find(next) == std::string_view::npos;
      after_comma_ = after_line_ = false;
    }
    return strict_;
  }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::size_t blank_length() const {
    if (rest_.starts_with('#') || rest_.starts_with("//")) return rest_.find('\n');
    if (rest_.starts_with("/*") && rest_.find("*/", 2) != std::string_view::npos)
      return rest_.find("*/", 2) + 2;
    return rest_.find_first_not_of(kSpaces);
  }

  void skip_blanks() {
    while (!rest_.empty() && blank_length() > 0) {
      const auto lines = std::ranges::count(take(blank_length()), '\n');
      strict_ += lines > 0 ? std::string(lines, '\n') : " ";
      after_line_ = after_line_ || lines > 0;
    }
  }

  std::string token() {
    if (rest_.front() == '"' || rest_.front() == '\'') return quoted();
    if (rest_.front() == '(' || rest_.front() == ')') return take(1) == "(" ? "[" : "]";
    const std::size_t length = rest_.find_first_of(kWordEnds);
    if (length == 0) return std::string(take(1));
    std::string word(take(length));
    const std::size_t next = rest_.find_first_not_of(kSpaces);
    if (next != std::string_view::npos && rest_[next] == ':') return '"' + word + '"';
    return json_word(word);
  }

  std::string quoted() {
    const char quote = take(1).front();
    std::string text = "\"";
    while (!rest_.empty() && rest_.front() != quote && rest_.front() != '\n') {
      const std::string_view letter = take(rest_.front() == '\\' ? 2 : 1);
      text += letter == "\"" ? "\\\"" : letter == "\\'" ? "'" : letter;
    }
    if (!rest_.starts_with(quote)) return text;
    take(1);
    return text + '"';
  }

  std::string_view rest_;
  std::string strict_;
  bool after_value_ = false;
  bool after_comma_ = false;
  bool after_line_ = false;
};

}  // namespace

std::string strict_json(std::string_view text) { return Rewriter(text).run(); }

}  // namespace dalle::config

#pragma once

#include <streambuf>
#include <string>
#include <string_view>

namespace dalle::data {

/// Python writes NaN and Infinity for missing numbers, which JSON lacks. This passes text on with null for
/// them.
class PythonJson : public std::streambuf {
 public:
  explicit PythonJson(std::streambuf& text) : text_(text) {}

 private:
  int_type underflow() override;
  void take(char letter);

  std::streambuf& text_;
  std::string piece_;
  bool in_string_ = false;
  bool is_escaped_ = false;
  bool has_comments_ = false;  // Then Python did not write it, and quotation marks may not pair up.
};

/// The same for a text in memory.
std::string from_python_json(std::string_view text);

}  // namespace dalle::data

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.hpp"

/// The one place where a text file's bytes become UTF-8.
namespace dalle {

/// Bytes that are not text in the encoding that they were read in. The message is the reason alone.
class EncodingError : public InputError {
 public:
  using InputError::InputError;
};

/// The encoding that a byte-order mark at the start names; empty without one.
std::string_view marked_encoding(std::string_view bytes);

/// Turns a file into UTF-8, piece by piece. Its encoding is what its byte-order mark says, or else the one
/// given, or else UTF-8. The mark is dropped, and so are NUL characters that pad the end.
class TextDecoder {
 public:
  /// Throws InputError for a name that iconv does not know.
  explicit TextDecoder(std::string_view encoding = {});

  /// A character may be split between two pieces, but the first must hold the whole mark.
  std::string decode(std::string_view piece, bool is_last);

 private:
  void open(std::string_view encoding);
  bool convert(std::string& text, bool is_last);

  std::string encoding_;
  std::shared_ptr<void> converter_;
  std::string unread_;
  bool at_start_ = true;
  bool at_padding_ = false;
  std::int64_t line_ = 1;
};

/// The same for a whole file.
std::string decode_text(std::string_view bytes, std::string_view encoding = {});

}  // namespace dalle

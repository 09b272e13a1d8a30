#pragma once

#include <string>

#include "base/text_encoding.hpp"
#include "config/settings.hpp"
#include "runtime/error_context.hpp"

namespace dalle {

/// The value of data.encoding, or empty. Throws InputError if no such encoding is known.
inline std::string data_encoding(const config::Settings& settings) {
  constexpr const char* kKey = "data.encoding";
  std::string encoding = settings.has(kKey) ? settings.text(kKey) : "";
  with_error_context(kKey, [&] { const TextDecoder known(encoding); });
  return encoding;
}

}  // namespace dalle

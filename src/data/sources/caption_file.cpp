#include "data/sources/caption_file.hpp"

#include <algorithm>

#include "base/text_encoding.hpp"
#include "data/caption.hpp"
#include "data/sources/file_names.hpp"
#include "data/sources/json_tables.hpp"

namespace dalle::data {

std::vector<std::string> CaptionFile::captions(const SourceOptions& options) const {
  try {
    const std::string text = decode_text(bytes, options.encoding);
    return parse_captions(is_json_name(name) ? one_a_line(json_captions(text, options)) : text);
  } catch (const EncodingError& error) {
    throw EncodingError(name + ": " + error.what() + kEncodingAdvice);
  } catch (const InputError& error) {
    throw InputError(name + ": " + error.what());
  }
}

bool CaptionFile::was_misread(const SourceOptions& options) const {
  try {
    const std::string text = decode_text(bytes, options.encoding);
    return is_json_name(name) &&
           std::ranges::any_of(json_captions(text, options),
                               [](const std::string& caption) { return on_one_line(caption) != caption; });
  } catch (const EncodingError&) {
    return true;
  }
}

}  // namespace dalle::data

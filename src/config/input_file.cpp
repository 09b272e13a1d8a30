#include "config/input_file.hpp"

#include <iconv.h>

#include <utility>

#include "base/error.hpp"
#include "config/text.hpp"
#include "io/file_system.hpp"
#include "io/streams.hpp"

namespace dalle::config {
namespace {

InputError not_an_input_file(const std::string& name, const std::string& reason) {
  return InputError(printable(name) + " " + reason + "; expected a TOML file of settings");
}

/// Without a byte-order mark UTF-16 still shows, since TOML starts with an ASCII character.
const char* utf16_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return "UTF-16BE";
  return nullptr;
}

std::string from_utf16(const InputFile& file, const char* encoding) {
  std::string bytes = file.text;
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  if (unread != 0) throw not_an_input_file(file.name, "cannot be read as UTF-8 or UTF-16 text");
  text.resize(text.size() - room);
  return text;
}

}  // namespace

InputFile read_input_file(const std::filesystem::path& path) {
  if (io::is_folder(path)) throw not_an_input_file(path.string(), "is a folder");
  const std::string name = printable(path.string());
  if (!io::path_exists(path))
    throw InputError("cannot read the input file " + name + ": No such file or directory");
  std::string text = io::read_start(path, kMaxInputBytes + 1);
  if (text.size() > kMaxInputBytes) {
    throw not_an_input_file(path.string(),
                            "is over the limit of " + std::to_string(kMaxInputBytes >> 20) + " MiB");
  }
  return {path.string(), std::move(text)};
}

std::string plain_text(const InputFile& file) {
  const char* encoding = utf16_encoding(file.text);
  const std::string decoded = encoding != nullptr ? from_utf16(file, encoding) : file.text;
  if (decoded.find('\0') != std::string::npos)
    throw not_an_input_file(file.name, "is not UTF-8 or UTF-16 text");

  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view rest = decoded;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  std::string text;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    if (!rest.starts_with("\r\n")) text += rest.front() == '\r' ? '\n' : rest.front();
  }
  return text;
}

}  // namespace dalle::config

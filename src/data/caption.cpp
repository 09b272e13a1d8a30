#include "data/caption.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <iterator>

#include "base/error.hpp"
#include "data/text/tables.hpp"
#include "data/text/unicode.hpp"
#include "io/file.hpp"

namespace dalle::data {
namespace {

using namespace std::string_view_literals;
using text::append;
using Code = utf8proc_int32_t;

/// Unicode's bound on a run of accents in real text.
constexpr int kMaxCombiningMarks = 30;

bool is_ascii(unsigned char byte) { return byte < 0x80; }

/// Removes one character from the front of `bytes`.
Code take_character(std::string_view& bytes) {
  Code code = 0;
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  const utf8proc_ssize_t length = utf8proc_iterate(data, bytes.size(), &code);
  if (length < 1) code = text::from_windows_1252(data[0]);
  bytes.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  return code;
}

std::string wide_to_utf8(std::string_view bytes, std::size_t unit_bytes, bool big_endian) {
  const auto unit_at = [&](std::size_t offset) {
    std::uint32_t unit = 0;
    for (std::size_t i = 0; i < unit_bytes && offset + unit_bytes <= bytes.size(); ++i) {
      unit = unit << 8 | static_cast<std::uint8_t>(bytes[offset + (big_endian ? i : unit_bytes - 1 - i)]);
    }
    return unit;
  };
  std::string text;
  for (std::size_t offset = 0; offset + unit_bytes <= bytes.size(); offset += unit_bytes) {
    std::uint32_t code = unit_at(offset);
    const std::uint32_t low = unit_at(offset + unit_bytes) - 0xDC00;
    if (code - 0xD800 < 0x400 && low < 0x400) {
      code = 0x10000 + ((code - 0xD800) << 10) + low;
      offset += unit_bytes;
    }
    append(text, utf8proc_codepoint_valid(code) ? code : text::kReplacement);
  }
  return text;
}

std::string_view without_nul_padding(std::string_view bytes) {
  return bytes.substr(0, bytes.find_last_not_of('\0') + 1);
}

/// The two joiners stay: they spell Persian and Indic words, and emoji.
bool is_invisible(Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC ||
         (category == UTF8PROC_CATEGORY_CF && code != 0x200C && code != 0x200D);
}

/// Skips what follows the escape character in a colour code, which a captioning program's output may hold.
void skip_terminal_code(std::string_view& bytes) {
  const std::size_t last = bytes.starts_with('[') ? bytes.find_first_not_of("0123456789;?", 1) : bytes.size();
  if (last < bytes.size() && bytes[last] >= '@' && bytes[last] <= '~') bytes.remove_prefix(last + 1);
}

/// Both small sigmas become one, as the capital does not tell them apart.
Code lower_case(Code code) { return code == U'ς' ? U'σ' : utf8proc_tolower(code); }

enum class LetterCase { kKeep, kLower };

std::string tidy(std::string_view bytes, LetterCase letter_case) {
  std::string text;
  int marks = 0;
  while (!bytes.empty()) {
    const Code code = take_character(bytes);
    if (text::is_space(code)) {
      if (!text.empty() && text.back() != ' ') text += ' ';
      marks = 0;
    } else if (code == '\x1B') {
      skip_terminal_code(bytes);
    } else if (!is_invisible(code)) {
      Code parts[8];
      const auto count = utf8proc_decompose_char(code, parts, std::size(parts), UTF8PROC_DECOMPOSE, nullptr);
      for (int i = 0; i < count; ++i) {
        marks = utf8proc_get_property(parts[i])->combining_class == 0 ? 0 : marks + 1;
        if (marks > kMaxCombiningMarks) continue;
        append(text, letter_case == LetterCase::kLower ? lower_case(parts[i]) : parts[i]);
      }
    }
  }
  if (text.ends_with(' ')) text.pop_back();
  return text::normalized(text, text::Form::kNfc);
}

}  // namespace

TextEncoding find_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return {4, false};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return {4, true};
  if (bytes.starts_with("\xFF\xFE")) return {2, false};
  if (bytes.starts_with("\xFE\xFF")) return {2, true};
  if (without_nul_padding(bytes).find('\0') == std::string_view::npos) return {};

  // UTF-16 without a byte-order mark shows itself by the zero half of each space, line end and Latin letter.
  std::size_t zeros[2] = {};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == '\0' ? 1 : 0;
  const bool big_endian = zeros[0] > zeros[1];
  const std::size_t halves = std::max(zeros[0], zeros[1]);
  const bool ends_a_line = bytes.ends_with(big_endian ? "\0\n"sv : "\n\0"sv);
  const bool plausible = bytes.size() % 2 == 0 && halves >= 2 && (halves * 16 >= bytes.size() || ends_a_line);
  return plausible ? TextEncoding{2, big_endian} : TextEncoding{};
}

std::string to_utf8(std::string_view bytes, TextEncoding encoding) {
  if (encoding.unit_bytes > 1) return wide_to_utf8(bytes, encoding.unit_bytes, encoding.big_endian);
  std::string text;
  while (!bytes.empty()) {
    const std::size_t ascii = std::find_if_not(bytes.begin(), bytes.end(), is_ascii) - bytes.begin();
    text += bytes.substr(0, ascii);
    bytes.remove_prefix(ascii);
    if (!bytes.empty()) append(text, take_character(bytes));
  }
  return text;
}

std::vector<std::string> parse_captions(std::string_view bytes) {
  const std::string decoded = to_utf8(bytes, find_encoding(bytes));
  std::string_view text = without_nul_padding(decoded);
  if (text.find('\0') != std::string_view::npos)
    throw InputError("not text, for it holds NUL bytes; save it as UTF-8");
  std::vector<std::string> captions;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    std::string caption = tidy(text.substr(0, end), LetterCase::kKeep);
    if (!caption.empty()) captions.push_back(std::move(caption));
    text.remove_prefix(end);
  }
  return captions;
}

std::vector<std::string> read_lines(const std::filesystem::path& path) {
  const std::string bytes = io::read_small_file(path, std::int64_t{256} << 20);
  try {
    return parse_captions(bytes);
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

std::string clean_caption(std::string_view caption) { return tidy(caption, LetterCase::kLower); }

}  // namespace dalle::data

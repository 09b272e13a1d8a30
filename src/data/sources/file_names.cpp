#include "data/sources/file_names.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "base/ascii.hpp"
#include "data/text/caption.hpp"
#include "data/text/tables.hpp"
#include "data/text/unicode.hpp"

namespace dalle::data {
namespace {

constexpr std::string_view kPictureSuffixes[] = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp"};
constexpr std::string_view kOtherPictureSuffixes[] = {
    ".arw", ".avif", ".cr2", ".cr3", ".dcm", ".dds", ".dng",  ".exr", ".gif", ".heic", ".heif",
    ".ico", ".j2k",  ".jp2", ".jxl", ".nef", ".pam", ".pbm",  ".pcx", ".pfm", ".pgm",  ".pnm",
    ".ppm", ".psd",  ".qoi", ".svg", ".tga", ".tif", ".tiff", ".xbm", ".xpm"};
constexpr std::string_view kCompanionSuffixes[] = {".bak", ".cls", ".csv",     ".jsonl", ".npy",
                                                   ".npz", ".ogg", ".parquet", ".svg",   ".tar",
                                                   ".tsv", ".wav", ".xml"};

bool is_among(std::string_view suffix, std::span<const std::string_view> suffixes) {
  return std::find(suffixes.begin(), suffixes.end(), suffix) != suffixes.end();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kWideBlanks[] = {"\u00A0", "\u200B", "\u3000", "\uFEFF"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    while (!text.empty() && static_cast<unsigned char>(text.front()) <= ' ') text.remove_prefix(1);
    while (!text.empty() && static_cast<unsigned char>(text.back()) <= ' ') text.remove_suffix(1);
    for (const std::string_view blank : kWideBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string_view stem_of(std::string_view path) {
  const std::size_t last = path.find_last_of("./");
  return last != std::string_view::npos && path[last] == '.' ? path.substr(0, last) : path;
}

std::string lower_suffix_of(std::string_view path) { return lower_ascii(path.substr(stem_of(path).size())); }

bool is_json_name(std::string_view path) { return lower_suffix_of(path) == ".json"; }

std::string name_in_utf8(std::string_view bytes) {
  if (text::is_ascii(bytes)) return std::string(bytes);
  std::string name;
  while (!bytes.empty()) {
    const std::string_view character = text::take_character(bytes);
    if (text::is_utf8(character)) {
      name += character;
    } else {
      for (const char byte : character)
        text::append(name, text::from_windows_1252(static_cast<std::uint8_t>(byte)));
    }
  }
  return name;
}

bool has_picture_suffix(std::string_view path) { return is_among(lower_suffix_of(path), kPictureSuffixes); }

bool has_other_picture_suffix(std::string_view path) {
  return is_among(lower_suffix_of(path), kOtherPictureSuffixes);
}

bool may_be_picture(std::string_view path) {
  const std::string suffix = lower_suffix_of(path);
  return !is_among(suffix, kCaptionSuffixes) && !is_among(suffix, kCompanionSuffixes) && !path.ends_with('~');
}

bool may_hold_pixels(std::string_view path) {
  const std::string suffix = lower_suffix_of(path);
  return may_be_picture(path) || has_other_picture_suffix(path) || suffix == ".npy" || suffix == ".npz";
}

bool is_hidden(std::string_view path) {
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('/'));
    if ((part.starts_with('.') && part != "..") || part == "lost+found" || part == "__MACOSX") return true;
    path.remove_prefix(std::min(part.size() + 1, path.size()));
  }
  return false;
}

std::string describe(const SuffixCounts& counts) {
  constexpr std::size_t kMostShown = 10;
  std::set<std::pair<std::int64_t, std::string>> ranked;
  for (const auto& [suffix, count] : counts) ranked.emplace(-count, suffix);
  std::string text;
  std::size_t shown = 0;
  for (const auto& [negated_count, suffix] : ranked) {
    if (shown++ == kMostShown) return text + " and others";
    text += (text.empty() ? "" : ", ") + std::to_string(-negated_count) + ' ' +
            (suffix.empty() ? "without a suffix" : clean_caption(suffix));
  }
  return text.empty() ? "no files" : text;
}

}  // namespace dalle::data

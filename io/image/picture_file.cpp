#include "io/image/picture_file.hpp"

#include <limits>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "io/fs/file.hpp"
#include "io/image/picture_codecs.hpp"

namespace dalle::io {
namespace {

using namespace std::string_view_literals;

/// What downloads often are under a picture's suffix, by their first bytes.
constexpr std::pair<std::string_view, std::string_view> kOtherFormats[] = {
    {"GIF8", "GIF"},
    {"II*\0"sv, "TIFF"},
    {"MM\0*"sv, "TIFF"},
    {"<", "HTML or XML"},
    {"version https://git-lfs", "a Git LFS pointer"}};

std::string_view other_format(std::string_view bytes) {
  if (bytes.size() >= 12 && bytes.substr(4, 4) == "ftyp") return "HEIF, AVIF or a video";
  for (const auto& [start, name] : kOtherFormats) {
    if (bytes.starts_with(start)) return name;
  }
  return {};
}

bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }
bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8"); }
bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP";
}

/// Text may start with the two letters too, but has no zeros where the header's length is.
bool is_bmp(std::string_view bytes) {
  return bytes.starts_with("BM") && bytes.size() >= kPictureHeadBytes && bytes.substr(15, 3) == "\0\0\0"sv;
}

StoredPicture decode_by_content(std::string_view bytes, int least_side) {
  if (bytes.empty()) throw InputError("the file is empty");
  if (is_png(bytes)) return decode_png(bytes);
  if (is_jpeg(bytes)) return decode_jpeg(bytes, least_side);
  if (is_webp(bytes)) return decode_webp(bytes);
  if (is_bmp(bytes)) return decode_bmp(bytes);
  const std::string other(other_format(bytes));
  throw InputError("not a PNG, JPEG, WebP or BMP picture" +
                   (other.empty() ? "" : ": it looks like " + other));
}

}  // namespace

void check_pixel_limit(std::int64_t width, std::int64_t height) {
  if (limits::kPicturePixels.allows(width * height)) return;
  const std::string size = std::to_string(width) + " x " + std::to_string(height);
  throw InputError("too many pixels: " + limits::kPicturePixels.excess(size, width * height));
}

int exif_orientation(std::string_view tiff) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::uint32_t kLongType = 4;
  constexpr std::size_t kEntryBytes = 12;
  if (tiff.starts_with(kExifName)) tiff.remove_prefix(kExifName.size());
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return 1;
  const auto number = [&](std::size_t offset, std::size_t bytes) {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i) {
      value = value << 8 | static_cast<std::uint8_t>(tiff[offset + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  const std::size_t entries = number(directory, 2);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::uint32_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? value : 1;
  }
  return 1;
}

bool starts_like_a_picture(std::string_view head) {
  return is_png(head) || is_jpeg(head) || is_webp(head) || is_bmp(head);
}

ShrunkPicture decode_shrunk(std::string_view bytes, int least_side) {
  StoredPicture stored = decode_by_content(bytes, least_side);
  if (stored.factor == 1) return {upright(std::move(stored.picture), stored.orientation)};
  const Turn turn(stored.orientation);
  ShrunkPicture result{{}, stored.factor, stored.full_width, stored.full_height};
  if (turn.from_right) result.left = stored.picture.width * stored.factor - stored.full_width;
  if (turn.from_bottom) result.top = stored.picture.height * stored.factor - stored.full_height;
  if (turn.transposed) {
    std::swap(result.full_width, result.full_height);
    std::swap(result.left, result.top);
  }
  result.picture = upright(std::move(stored.picture), stored.orientation);
  return result;
}

Picture decode_picture(std::string_view bytes) {
  return decode_shrunk(bytes, std::numeric_limits<int>::max()).picture;
}

Picture read_picture(const std::filesystem::path& path) {
  const std::string bytes = read_small_file(path, limits::kPictureFile.most);
  try {
    return decode_picture(bytes);
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

void write_png(const std::filesystem::path& path, const Picture& picture) {
  const std::string bytes = encode_png(picture);
  File(path, File::Mode::kCreate).write_at(0, std::as_bytes(std::span(bytes)));
}

}  // namespace dalle::io

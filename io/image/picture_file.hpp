#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/fs/file.hpp"
#include "io/image/picture_resize.hpp"

namespace dalle::io {

/// A larger picture is refused from its header, before any memory is taken for it.

/// Whether a file's first bytes, of which so many are enough, are those of a format that is read.
constexpr std::size_t kPictureHeadBytes = 18;
bool starts_like_a_picture(std::string_view head);

/// Decodes a PNG, JPEG, WebP or BMP file, told apart by content, and turns it upright. The channels are the
/// file's own. Throws InputError with the reason alone, since the caller knows the name. Safe on any thread.
Picture decode_picture(std::string_view bytes);

/// The same, but a JPEG is shrunk by 2, 4 or 8 if that leaves `least_side` pixels on its short side.
ShrunkPicture decode_shrunk(std::string_view bytes, int least_side);

/// Throws InputError with the path and the reason.
Picture read_picture(const std::filesystem::path& path);

std::string encode_png(const Picture& picture);

/// Replaces `path`, whose folder must exist.
void write_png(const std::filesystem::path& path, const Picture& picture);

}  // namespace dalle::io

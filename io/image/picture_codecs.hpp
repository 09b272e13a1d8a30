#pragma once

#include <cstdint>
#include <string_view>

#include "io/image/picture.hpp"

/// What the decoders share. Other code goes through io/image/picture_file.hpp.
namespace dalle::io {

constexpr const char* kCutShort = "the file is cut short";

constexpr std::string_view kExifName{"Exif\0\0", 6};

struct StoredPicture {
  Picture picture;
  int orientation = 1;
  int factor = 1;  ///< By which the decoder shrank it from the size below.
  int full_width = 0;
  int full_height = 0;
};

StoredPicture decode_png(std::string_view bytes);
StoredPicture decode_jpeg(std::string_view bytes, int least_side);
StoredPicture decode_webp(std::string_view bytes);
StoredPicture decode_bmp(std::string_view bytes);

/// Throws InputError past limits::kPicturePixels.
void check_pixel_limit(std::int64_t width, std::int64_t height);

/// The orientation in an EXIF block, with or without its name in front; 1 when it has none or is damaged.
int exif_orientation(std::string_view tiff);

}  // namespace dalle::io

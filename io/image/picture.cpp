#include "io/image/picture.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.hpp"

namespace dalle::io {
namespace {

std::uint8_t blend_on_white(int value, int alpha) { return 255 - ((255 - value) * alpha + 127) / 255; }

/// ITU-R BT.601, in 16-bit fixed point.
std::uint8_t luma(int red, int green, int blue) {
  return (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16;
}

void check_size(std::size_t floats, std::int64_t bytes) {
  if (std::cmp_not_equal(floats, bytes)) {
    throw Error("a picture of " + std::to_string(bytes) + " values does not match a buffer of " +
                std::to_string(floats));
  }
}

}  // namespace

Picture Picture::filled(int width, int height, int channels, std::uint8_t value) {
  return {width, height, channels, std::vector<std::uint8_t>(std::int64_t{width} * height * channels, value)};
}

Picture with_channels(Picture picture, int channels) {
  if (channels != 1 && channels != 3 && channels != 4) {
    throw InputError("pictures have 1, 3 or 4 channels, not " + std::to_string(channels));
  }
  if (picture.channels == channels) return picture;
  Picture result = Picture::filled(picture.width, picture.height, channels);
  const int colour_step = picture.channels >= 3 ? 1 : 0;
  const bool has_alpha = picture.channels % 2 == 0;
  std::uint8_t* out = result.pixels.data();
  for (std::size_t i = 0; i < picture.pixels.size(); i += picture.channels, out += channels) {
    const std::uint8_t* in = &picture.pixels[i];
    std::uint8_t rgba[4] = {in[0], in[colour_step], in[2 * colour_step], 255};
    if (has_alpha) rgba[3] = in[picture.channels - 1];
    if (channels != 4 && rgba[3] != 255) {
      for (int c = 0; c < 3; ++c) rgba[c] = blend_on_white(rgba[c], rgba[3]);
    }
    if (channels == 1) rgba[0] = luma(rgba[0], rgba[1], rgba[2]);
    for (int c = 0; c < channels; ++c) out[c] = rgba[c];
  }
  return result;
}

Picture upright(Picture picture, int orientation) {
  if (orientation < 2 || orientation > 8) return picture;
  const auto [from_right, from_bottom, transposed] = Turn(orientation);
  Picture result = Picture::filled(picture.width, picture.height, picture.channels);
  if (transposed) std::swap(result.width, result.height);
  const std::uint8_t* in = picture.pixels.data();
  for (int y = 0; y < picture.height; ++y) {
    const int down = from_bottom ? picture.height - 1 - y : y;
    for (int x = 0; x < picture.width; ++x) {
      const int across = from_right ? picture.width - 1 - x : x;
      std::uint8_t* out = transposed ? result.at(down, across) : result.at(across, down);
      for (int c = 0; c < picture.channels; ++c) out[c] = *in++;
    }
  }
  return result;
}

Picture from_floats(std::span<const float> values, PictureShape shape) {
  check_size(values.size(), shape.elements());
  Picture picture = Picture::filled(shape.size, shape.size, shape.channels);
  std::transform(values.begin(), values.end(), picture.pixels.begin(),
                 [](float value) { return value > 0 ? std::lround(std::min(value, 1.0F) * 255) : 0; });
  return picture;
}

}  // namespace dalle::io

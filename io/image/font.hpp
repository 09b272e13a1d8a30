#pragma once

#include <string>
#include <string_view>

#include "io/image/picture.hpp"

/// A small built-in font for labels.
namespace dalle::io::font {

constexpr int kHeight = 18;
/// Drawn as an empty box.
constexpr char kUnknown = '\x7F';

/// UTF-8 reduced to what the font has: printable ASCII, without accents, and kUnknown for the rest.
std::string fold(std::string_view text);

/// In pixels. `folded` comes from `fold`.
int width(std::string_view folded);

/// One channel, kHeight high: how much ink covers each pixel.
Picture render(std::string_view folded);

}  // namespace dalle::io::font

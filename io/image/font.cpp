#include "io/image/font.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace dalle::io::font {
namespace {

constexpr int kGridRows = 9;
constexpr int kScale = kHeight / kGridRows;

/// Each glyph's rows from the top: seven above the baseline, and two below it.
constexpr std::string_view kGlyphs[] = {
    "..",                                                       // space
    "# # # # # . #",                                            // !
    "#.# #.#",                                                  // "
    "..... .#.#. ##### .#.#. ##### .#.#.",                      // #
    "..#.. .#### #.#.. .###. ..#.# ####. ..#..",                // $
    "##... ##..# ...#. ..#.. .#... #..## ...##",                // %
    ".##.. #..#. #..#. .##.. #..## #..#. .##.#",                // &
    "# #",                                                      // '
    "..# .#. #.. #.. #.. #.. .#. ..#",                          // (
    "#.. .#. ..# ..# ..# ..# .#. #..",                          // )
    "..... ..#.. #.#.# .###. #.#.# ..#..",                      // *
    "..... ..#.. ..#.. ##### ..#.. ..#..",                      // +
    ".. .. .. .. .. .. .# .# #.",                               // ,
    "... ... ... ... ###",                                      // -
    ". . . . . . #",                                            // .
    "..# ..# .#. .#. .#. #.. #..",                              // /
    ".##. #..# #..# #..# #..# #..# .##.",                       // 0
    ".#. ##. .#. .#. .#. .#. .#.",                              // 1
    ".###. #...# ....# ...#. ..#.. .#... #####",                // 2
    "####. ....# ....# .###. ....# ....# ####.",                // 3
    "...#. #..#. #..#. #..#. ##### ...#. ...#.",                // 4
    "##### #.... #.... ####. ....# ....# ####.",                // 5
    ".###. #.... #.... ####. #...# #...# .###.",                // 6
    "##### ....# ...#. ...#. ..#.. ..#.. ..#..",                // 7
    ".###. #...# #...# .###. #...# #...# .###.",                // 8
    ".###. #...# #...# .#### ....# ....# .###.",                // 9
    ". . . # . . #",                                            // :
    ".. .. .. .# .. .. .# .# #.",                               // ;
    "... ... ..# .#. #.. .#. ..#",                              // <
    ".... .... .... #### .... ####",                            // =
    "... ... #.. .#. ..# .#. #..",                              // >
    ".###. #...# ....# ...#. ..#.. ..... ..#..",                // ?
    ".####. #....# #..#.# #.#.## #.#.## #..##. #..... .####.",  // @
    ".###. #...# #...# #...# ##### #...# #...#",                // A
    "####. #...# #...# ####. #...# #...# ####.",                // B
    ".#### #.... #.... #.... #.... #.... .####",                // C
    "####. #...# #...# #...# #...# #...# ####.",                // D
    "##### #.... #.... ####. #.... #.... #####",                // E
    "##### #.... #.... ####. #.... #.... #....",                // F
    ".#### #.... #.... #..## #...# #...# .####",                // G
    "#...# #...# #...# ##### #...# #...# #...#",                // H
    "### .#. .#. .#. .#. .#. ###",                              // I
    "...# ...# ...# ...# ...# #..# .##.",                       // J
    "#...# #..#. #.#.. ##... #.#.. #..#. #...#",                // K
    "#... #... #... #... #... #... ####",                       // L
    "#.....# ##...## #.#.#.# #..#..# #.....# #.....# #.....#",  // M
    "#....# ##...# #.#..# #..#.# #...## #....# #....#",         // N
    ".###. #...# #...# #...# #...# #...# .###.",                // O
    "####. #...# #...# #...# ####. #.... #....",                // P
    ".###. #...# #...# #...# #...# #...# .###. ...##",          // Q
    "####. #...# #...# #...# ####. #..#. #...#",                // R
    ".#### #.... #.... .###. ....# ....# ####.",                // S
    "##### ..#.. ..#.. ..#.. ..#.. ..#.. ..#..",                // T
    "#...# #...# #...# #...# #...# #...# .###.",                // U
    "#...# #...# #...# #...# .#.#. .#.#. ..#..",                // V
    "#.....# #.....# #..#..# #..#..# #..#..# #..#..# .##.##.",  // W
    "#...# #...# .#.#. ..#.. .#.#. #...# #...#",                // X
    "#...# #...# .#.#. ..#.. ..#.. ..#.. ..#..",                // Y
    "##### ....# ...#. ..#.. .#... #.... #####",                // Z
    "## #. #. #. #. #. #. ##",                                  // [
    "#.. #.. .#. .#. .#. ..# ..#",                              // backslash
    "## .# .# .# .# .# .# ##",                                  // ]
    "..#.. .#.#. #...#",                                        // ^
    "..... ..... ..... ..... ..... ..... ..... #####",          // _
    "#. .#",                                                    // `
    ".... .... .##. ...# .### #..# .###",                       // a
    "#... #... ###. #..# #..# #..# ###.",                       // b
    ".... .... .### #... #... #... .###",                       // c
    "...# ...# .### #..# #..# #..# .###",                       // d
    ".... .... .##. #..# #### #... .###",                       // e
    "..## .#.. ###. .#.. .#.. .#.. .#..",                       // f
    ".... .... .### #..# #..# #..# .### ...# .##.",             // g
    "#... #... ###. #..# #..# #..# #..#",                       // h
    "# . # # # # #",                                            // i
    ".# .. .# .# .# .# .# .# #.",                               // j
    "#... #... #..# #.#. ##.. #.#. #..#",                       // k
    "#. #. #. #. #. #. .#",                                     // l
    "....... ....... ######. #..#..# #..#..# #..#..# #..#..#",  // m
    ".... .... ###. #..# #..# #..# #..#",                       // n
    ".... .... .##. #..# #..# #..# .##.",                       // o
    ".... .... ###. #..# #..# #..# ###. #... #...",             // p
    ".... .... .### #..# #..# #..# .### ...# ...#",             // q
    "... ... #.# ##. #.. #.. #..",                              // r
    ".... .... .### #... .##. ...# ###.",                       // s
    "... .#. ### .#. .#. .#. ..#",                              // t
    ".... .... #..# #..# #..# #..# .###",                       // u
    "..... ..... #...# #...# .#.#. .#.#. ..#..",                // v
    "....... ....... #.....# #..#..# #..#..# #..#..# .##.##.",  // w
    "..... ..... #...# .#.#. ..#.. .#.#. #...#",                // x
    ".... .... #..# #..# #..# #..# .### ...# .##.",             // y
    "..... ..... ##### ...#. ..#.. .#... #####",                // z
    "..# .#. .#. #.. .#. .#. .#. ..#",                          // {
    "# # # # # # # #",                                          // |
    "#.. .#. .#. ..# .#. .#. .#. #..",                          // }
    "...... ...... ...... .##..# #..##.",                       // ~
    "##### #...# #...# #...# #...# #...# #####",                // kUnknown
};
static_assert(std::size(kGlyphs) == kUnknown - ' ' + 1);

/// Letters and signs that Unicode does not take apart.
constexpr std::pair<char32_t, std::string_view> kSpellings[] = {
    {U'ß', "ss"}, {U'æ', "ae"}, {U'Æ', "AE"}, {U'œ', "oe"}, {U'Œ', "OE"}, {U'ø', "o"},
    {U'Ø', "O"},  {U'ł', "l"},  {U'Ł', "L"},  {U'đ', "d"},  {U'Đ', "D"},  {U'ı', "i"},
    {U'“', "\""}, {U'”', "\""}, {U'„', "\""}, {U'×', "x"}};

std::string_view glyph(char letter) { return kGlyphs[letter - ' ']; }

int columns(std::string_view rows) { return std::min(rows.find(' '), rows.size()); }

void append_folded(std::string& folded, utf8proc_int32_t code) {
  const auto* spelling = std::find_if(std::begin(kSpellings), std::end(kSpellings), [&](const auto& entry) {
    return entry.first == static_cast<char32_t>(code);
  });
  if (spelling != std::end(kSpellings)) {
    folded += spelling->second;
  } else if (code < ' ') {
    folded += ' ';
  } else if (utf8proc_category(code) != UTF8PROC_CATEGORY_CF) {
    folded += static_cast<char>(std::min<utf8proc_int32_t>(code, kUnknown));
  }
}

/// Each grid cell is a square of ink, and cells that touch only at a corner get a half-tone bridge, which
/// turns staircases into curves.
void draw_glyph(std::string_view rows, int left, Picture& ink) {
  constexpr std::uint8_t kBridge = 150;
  const int across = columns(rows);
  const auto set = [&](int x, int y) {
    const std::size_t index = y * (across + 1) + x;
    return x >= 0 && x < across && y >= 0 && index < rows.size() && rows[index] == '#';
  };
  for (int y = 0; y < kHeight; ++y) {
    for (int x = 0; x < across * kScale; ++x) {
      const int column = x / kScale;
      const int row = y / kScale;
      const int next_column = column + (x % kScale == 0 ? -1 : 1);
      const int next_row = row + (y % kScale == 0 ? -1 : 1);
      if (set(column, row)) {
        *ink.at(left + x, y) = 255;
      } else if (set(next_column, row) && set(column, next_row) && !set(next_column, next_row)) {
        *ink.at(left + x, y) = kBridge;
      }
    }
  }
}

}  // namespace

std::string fold(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT |
                                                           UTF8PROC_STRIPMARK | UTF8PROC_LUMP);
  std::string folded;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), text.size(), &code);
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    utf8proc_int32_t parts[32];
    const auto count =
        utf8proc_decompose_char(length > 0 ? code : kUnknown, parts, std::size(parts), kOptions, nullptr);
    // A syllable or ligature of another script is one box, not one for each of its parts.
    const bool foreign = count > 1 && parts[0] > 0x24F;
    for (int i = 0; i < (foreign ? 1 : count); ++i) append_folded(folded, parts[i]);
  }
  return folded;
}

int width(std::string_view folded) {
  int total = 0;
  for (const char letter : folded) total += (columns(glyph(letter)) + 1) * kScale;
  return total;
}

Picture render(std::string_view folded) {
  Picture ink = Picture::filled(width(folded), kHeight, 1);
  int left = 0;
  for (const char& letter : folded) {
    draw_glyph(glyph(letter), left, ink);
    left += width({&letter, 1});
  }
  return ink;
}

}  // namespace dalle::io::font
